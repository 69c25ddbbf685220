"""Finding an export's tables, and the columns in them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.user_tables import UserTable, open_table
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.settings.columns import TableMapping
from spark_etl.sources.catalog import CatalogTable, catalog_tables, open_catalog_table

Stored = UserTable | CatalogTable

_TABLE_FILE = re.compile(r"(?P<stem>[^._~].*?)\.(csv|tsv|txt|tab|parquet|pq)(\.gz)?", re.IGNORECASE)
_OTHER_DATA_FILE = re.compile(
    r"[^._~].*\.(xlsx?|ods|zip|bz2|xz|zst|dta|sav|sas7bdat|rds|feather|orc|avro)", re.IGNORECASE
)


def _among(locations: Iterable[str], kind: re.Pattern[str]) -> list[str]:
    return [location for location in locations if kind.fullmatch(storage.name(location))]


def _files_at(location: str, skip: Collection[str] = ()) -> list[str]:
    return [file.location for file in storage.glob(location, skip=skip)]


def table_files(location: str, skip: Collection[str] = ()) -> list[str]:
    """The file itself, or the tables that a folder or pattern stands for."""
    if storage.exists(location):
        return [location]
    return _among(_files_at(location, skip), _TABLE_FILE)


def _shards(location: str) -> list[str]:
    """The files of one table. To pass over one that cannot be read would lose its rows."""
    if storage.exists(location):
        return [location]
    files = _files_at(location)
    if unreadable := _among(files, _OTHER_DATA_FILE):
        raise InputError(
            f"{unreadable[0]} is not CSV, TSV, gzip or Parquet. Convert it, or move it away if it "
            "is no part of the table"
        )
    return _among(files, _TABLE_FILE)


class Export:
    """Tables known by name: `person.csv`, `PERSON.csv.gz`, `person/*.parquet`, or a catalog's."""

    def __init__(self, settings: CohortSettings, prefix: str = "") -> None:
        self.folder, self._settings, self._prefix = settings.path, settings, prefix
        if settings.database:
            self._tables = catalog_tables(settings.database)
        elif storage.is_folder(self.folder):
            self._files = [f.location for f in storage.list_files(self.folder, recursive=False)]
        else:
            raise InputError(f"path: {self.folder} is not a folder of tables")

    def open(
        self, name: str, expected: Collection[str], file: str | None = None, required: bool = False
    ) -> list[Stored]:
        """The pieces of one table. `file` is the user's word on where they are."""
        found: list[Stored]
        if file:
            location = self._settings.table_location(file)
            if shards := _shards(location):
                return [open_table(shard, expected) for shard in shards]
            raise InputError(f"{name}.file: there is no table at {location}")
        if database := self._settings.database:
            named = [each for each in self._tables if each.lower() in (name, self._prefix + name)]
            found = [open_catalog_table(database, each) for each in sorted(named, key=len)[:1]]
        else:
            found = [open_table(location, expected) for location in self._named(name)]
        if required and not found:
            example = "" if database else f", such as {name}.csv"
            raise InputError(f"{self.folder}: there is no table named {name}{example}")
        return found

    def open_mapped(
        self,
        name: str,
        keys: Iterable[str],
        mapping: TableMapping,
        also: Iterable[str] = (),
        required: bool = False,
    ) -> Iterator[tuple[Stored, dict[str, str]]]:
        """Each piece of a table, with its column for each key: the mapping's, or the key's own."""
        chosen = {key: getattr(mapping, key, None) for key in keys}
        wanted = {key: column or key for key, column in chosen.items()}
        for table in self.open(name, [*wanted.values(), *also], mapping.file, required):
            table.require(filter(None, chosen.values()))
            yield table, {key: column for key, column in wanted.items() if table.has(column)}

    def _named(self, name: str) -> list[str]:
        stems = (name, self._prefix + name)
        files = [
            location
            for location in self._files
            if (match := _TABLE_FILE.fullmatch(storage.name(location)))
            and header_key(match["stem"]) in stems
        ]
        if len(files) > 1:
            names = " and ".join(map(storage.name, files))
            raise InputError(f"{self.folder}: {names} could each be the table {name}. Keep one")
        # A folder of photographs is no table, and is too large to be listed for nothing.
        if files or name == "photographs":
            return files
        folders = [form for stem in stems for form in (stem, stem.upper(), f"{stem}.parquet")]
        shards = (_shards(storage.join(self.folder, folder)) for folder in folders)
        return next(filter(None, shards), [])


def require_any(
    table: Stored, columns: Collection[str], section: str, *choices: Sequence[str]
) -> Sequence[str]:
    """The first choice of columns that the table has in full."""
    for choice in choices:
        if all(key in columns for key in choice):
            return choice
    lacking = [[key for key in choice if key not in columns] for choice in choices]
    names = " or ".join(" with ".join(f"'{key}'" for key in keys) for keys in lacking)
    raise InputError(
        f"{table.location}: there is no column {names}. If it has another name, give it in the "
        f'study file as {section}.{lacking[0][0]} = "..."{table.names_found}'
    )
