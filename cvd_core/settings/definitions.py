"""The [definitions] section: which codes mean what, and the choices in the study rules."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cvd_core.clinical.codes import VOCABULARIES, CodeSet, checked_entry
from cvd_core.clinical.definitions import BUILT_IN_DEFINITIONS, NAMED_CVD, Definition
from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.errors import suggestion
from cvd_core.inputs.code_lists import CONCEPTS, read_code_list
from cvd_core.settings.base import Location, Section, as_list
from cvd_core.settings.variables import COLUMN_NAME
from cvd_core.tables import COHORT

PAPER: dict[str, Any] = {
    "cvd": "paper",
    "exclude_reported_cvd": False,
    "measurement": "nearest",
    "old_event_censors": False,
}
Names = Annotated[list[str], BeforeValidator(as_list)]


class CodeListFile(Section):
    file: Location = Field(description="A table with one code a row.")
    column: str | None = Field(None, description="The column of codes. Default: found by name.")
    keep: dict[str, Names] = Field({}, description="Take only rows with these values, by column.")


class CodeSettings(Section):
    icd10: list[str] | CodeListFile = Field([], description="ICD-10 codes and ranges.")
    icd9: list[str] | CodeListFile = Field([], description="ICD-9 codes and ranges.")
    opcs4: list[str] | CodeListFile = Field([], description="OPCS-4 procedure codes and ranges.")
    concepts: list[int] | CodeListFile | None = Field(
        None, description="OMOP concept ids, each with its descendants."
    )

    @field_validator(*VOCABULARIES, CONCEPTS, mode="before")
    @classmethod
    def _entries_or_file(cls, given: Any, info: ValidationInfo) -> Any:
        """Left to itself, pydantic reports a mistake once for each form that the key may take."""
        if isinstance(given, dict | CodeListFile):
            return CodeListFile.model_validate(given, context=info.context)
        if info.field_name == CONCEPTS:
            return TypeAdapter(list[int] | None).validate_python(given)
        entries = TypeAdapter(Names).validate_python(given)
        return [checked_entry(entry, str(info.field_name)) for entry in entries]

    @property
    def files(self) -> dict[str, CodeListFile]:
        """The code-list file of each vocabulary that has one."""
        return {key: value for key, value in self if isinstance(value, CodeListFile)}

    def entries(self, vocabulary: str) -> list[Any]:
        if listed := self.files.get(vocabulary):
            return read_code_list(listed.file, vocabulary, listed.column, listed.keep)
        return getattr(self, vocabulary) or []

    def read(self) -> CodeSet:
        return CodeSet(
            **{vocabulary: tuple(self.entries(vocabulary)) for vocabulary in VOCABULARIES},
            concepts=tuple(map(int, self.entries(CONCEPTS))),
        )


class DefinitionSettings(CodeSettings):
    title: str | None = Field(None, description="What the report calls it.")
    self_report: list[PositiveInt] = Field([], description="Codes of UK Biobank's field 20002.")
    old_event: CodeSettings = Field(
        CodeSettings(), description="Further codes, which only tell of an older event."
    )
    includes: Names = Field([], description="Definitions whose codes belong to this one too.")
    death_only: bool = Field(False, description="The codes count only as a cause of death.")

    @property
    def has_own_codes(self) -> bool:
        lists = [self.icd10, self.icd9, self.opcs4, self.concepts, self.self_report]
        return any(lists) or self.old_event != CodeSettings()

    def definition(self, title: str, parts: list[Definition]) -> Definition:
        """The definition that the table describes, given those that it includes."""
        old_event = self.old_event.read()
        codes = self.read() | old_event | CodeSet(self_report=tuple(self.self_report))
        all_parts_have = all(part.has_concepts for part in parts) and not self.has_own_codes
        has_concepts = self.concepts is not None or all_parts_have
        own = Definition(self.title or title, codes, old_event, has_concepts=has_concepts)
        whole = own.including(parts)
        if not self.death_only:
            return whole
        causes = replace(whole.codes | whole.death_codes, opcs4=(), self_report=())
        return replace(whole, codes=CodeSet(), old_event=CodeSet(), death_codes=causes)


class Definitions(Section):
    """Besides the keys below, each table of the section is a definition."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, DefinitionSettings] = Field(init=False)

    cvd: Literal["harmonised", "paper"] | DefinitionSettings = Field(
        "harmonised",
        description="'harmonised' (ICD-9 and ICD-10 mean the same), 'paper', or a table of codes.",
    )
    latent_months: Literal[0, 3, 6] = Field(
        6, description="A case was diagnosed at least this long before the photograph."
    )
    position: Literal["any", "primary"] = Field(
        "any", description="Whether secondary diagnoses and causes of death count for an outcome."
    )
    endpoint: Literal["cvd", "hard"] = Field(
        "cvd", description="Follow cvd's controls to any CVD, or to hard_cvd or death from CVD."
    )
    measurement: Literal["before", "nearest"] = Field(
        "before", description="The latest reading in the six months before, or the nearest."
    )
    exclude_reported_cvd: bool = Field(
        True, description="Exclude would-be controls who had reported the outcome."
    )
    old_event_censors: bool = Field(
        True, description="A first code that only tells of an older event ends follow-up."
    )
    internal_fraction: float = Field(
        0.2, gt=0, lt=1, description="The share of a development cohort's people held out."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        """A key that holds a table names a definition. Any other must be a known one."""
        if isinstance(given, dict):
            others = {
                key: value
                for key, value in given.items()
                if not isinstance(value, dict | DefinitionSettings)
            }
            for name in others.keys() & BUILT_IN_DEFINITIONS.keys() - {"cvd"}:
                raise ValueError(f'Give {name} as a table, such as {{ icd10 = ["I50"] }}.')
            super()._refuse_unknown_keys(others, info)  # type: ignore[operator]
        return given

    @field_validator("cvd", mode="before")
    @classmethod
    def _name_or_table(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, str):
            return DefinitionSettings.model_validate(given, context=info.context)
        if given not in NAMED_CVD:
            raise ValueError(f"Unknown name '{given}'. {suggestion(given, list(NAMED_CVD))}")
        return given

    @model_validator(mode="after")
    def _tables_fit_together(self) -> Self:
        for name, table in self.declared.items():
            if not COLUMN_NAME.fullmatch(name):
                raise ValueError(f"'{name}' names columns: use lower-case letters, digits and '_'.")
            if name in (*COHORT.names, *BUILT_IN_VARIABLES) and name not in BUILT_IN_DEFINITIONS:
                raise ValueError(f"'{name}' is one of cvd's own columns. Choose another name.")
            for part in table.includes:
                if part not in self.names:
                    advice = suggestion(part, self.names)
                    raise ValueError(f"{name} includes '{part}', which is not defined. {advice}")
        self._parts_first(self.declared)
        return self

    @property
    def declared(self) -> dict[str, DefinitionSettings]:
        """The definitions that the study file gives as tables."""
        cvd = {} if isinstance(self.cvd, str) else {"cvd": self.cvd}
        return cvd | self.__pydantic_extra__

    @property
    def names(self) -> list[str]:
        """The names of the built-in and the declared definitions."""
        return list({**BUILT_IN_DEFINITIONS, **self.declared})

    @property
    def named_cvd(self) -> str | None:
        """Which of `NAMED_CVD` the study uses, or None if it gives its own codes."""
        return self.cvd if isinstance(self.cvd, str) else None

    @property
    def files(self) -> list[str]:
        """The locations of the code lists."""
        tables = [each for table in self.declared.values() for each in (table, table.old_event)]
        return sorted({listed.file for table in tables for listed in table.files.values()})

    def resolve(self, name: str) -> Definition | None:
        """The definition, with its code lists read and its parts joined. None if there is none."""
        if name not in self.names:
            return None
        resolved: dict[str, Definition] = {}
        for each in self._parts_first([name]):
            resolved[each] = self._definition(each, resolved)
        if name == "cvd" and self.endpoint == "hard":
            return replace(resolved[name], endpoint=resolved["hard_cvd"].codes)
        return resolved[name]

    def record(self, name: str, *, follow_up: bool = True) -> dict[str, Any]:
        """As JSON, all that decides an outcome's label and, if asked, its follow-up."""
        definition = self.resolve(name)
        if definition is None:
            return {"name": name}
        record: dict[str, Any] = {
            "name": name,
            "codes": definition.codes.as_dict(),
            "latent_months": self.latent_months,
            "position": self.position,
            "exclude_reported": self.exclude_reported_cvd,
        }
        if follow_up:
            record |= {
                "death_codes": definition.death_codes.as_dict(),
                "any_death": definition.any_death,
                "old_event": definition.old_event.as_dict() if self.old_event_censors else {},
                "endpoint": None if definition.endpoint is None else definition.endpoint.as_dict(),
            }
        return record

    def check_uses(self, outcomes: list[str], inputs: list[str], *, reads_records: bool) -> None:
        """Raise ValueError for a new name that nothing uses, or an outcome that lacks its codes.

        A study that reads no records takes its outcomes from manifests, and needs no codes.
        """
        for name in outcomes if reads_records else ():
            definition = self.resolve(name)
            if definition is None:
                advice = suggestion(name, self.names)
                raise ValueError(f"The outcome '{name}' has no [definitions.{name}]. {advice}")
            if not (definition.codes or definition.death_only):
                raise ValueError(f"definitions.{name} lists no code, so nobody could be a case.")
        used = self._parts_first([*outcomes, *inputs, *BUILT_IN_DEFINITIONS])
        if unused := [name for name in self.declared if name not in used]:
            raise ValueError(
                f"Nothing uses definitions.{unused[0]}. Name it in outcomes, in a model's inputs "
                f"or in another definition's includes. {_unless_misspelt(unused[0], used)}".strip()
            )

    def _parts(self, name: str) -> list[str]:
        includes = self.declared[name].includes if name in self.declared else []
        if name != "cvd":
            return includes
        return [*includes, "old_event", *(["hard_cvd"] if self.endpoint == "hard" else [])]

    def _parts_first(self, names: Iterable[str]) -> list[str]:
        """These names and all that they draw on, each after its parts."""
        graph: dict[str, list[str]] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in graph:
                graph[name] = self._parts(name)
                waiting += graph[name]
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = " includes ".join(reversed(error.args[1]))
            raise ValueError(f"A definition cannot include itself: {circle}.") from None

    def _definition(self, name: str, resolved: dict[str, Definition]) -> Definition:
        built_in = NAMED_CVD[self.named_cvd] if name == "cvd" and self.named_cvd else None
        built_in = built_in or BUILT_IN_DEFINITIONS.get(name)
        definition = built_in or Definition(name.replace("_", " "))
        if table := self.declared.get(name):
            parts = [resolved[part] for part in table.includes]
            definition = table.definition(definition.title, parts)
        if name != "cvd":
            return definition
        # A concept may descend from one of cvd's, which only the export's vocabulary can tell.
        old = resolved["old_event"].codes
        marked = replace(old.overlapping(definition.codes), concepts=old.concepts)
        return replace(definition, old_event=definition.old_event | marked)


def _unless_misspelt(name: str, known: list[str]) -> str:
    nearest = get_close_matches(name, known, n=1, cutoff=0.7)
    return f"Or did you mean '{nearest[0]}'?" if nearest else ""
