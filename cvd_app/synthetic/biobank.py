"""UK Biobank exports: the participant table in each dialect, and the record-level tables."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_app.synthetic import biobank_fields as fields
from cvd_app.synthetic import biobank_headers as headers
from cvd_app.synthetic.codes import NO_CODE, spelt, version_of
from cvd_app.synthetic.further_outcomes import PROCEDURES
from cvd_app.synthetic.population import Population
from cvd_app.synthetic.table_files import (
    CSV,
    PARQUET,
    SPREADSHEET,
    Style,
    TableFiles,
    as_arrow,
    blank,
)

_QUOTED = Style(quote_all=True)
_PORTAL = Style(".txt", "\t", date_format="%d/%m/%Y")
_HOSPITAL_SOURCES = {"england": "HES", "scotland": "SMR", "wales": "PEDW"}


@dataclass(frozen=True)
class Dialect:
    naming: headers.Headers = headers.UKBCONV
    style: Style = CSV
    lists: Literal["slots", "pipes", "json", "arrow"] = "slots"
    labels: bool = False
    files: int = 1
    records: Style | None = None
    """If set, diagnoses, procedures and deaths are in record-level tables of this style."""

    def write(self, files: TableFiles, population: Population) -> None:
        people = population.people
        values = list(fields.assessment_fields(population))
        if self.records:
            self._write_records(files, population, self.records)
        else:
            values += [*fields.death_fields(people), *fields.summary_diagnosis_fields(population)]
            values += fields.summary_procedure_fields(population)
        values.sort(key=lambda it: (it.field, it.instance or 0))
        for part in range(self.files):
            columns = {self.naming.participant: as_arrow(people["person_id"])}
            for field in values[part :: self.files]:
                columns |= self._columns(field)
            if part % 2:  # Files are joined on the id, so their rows need not be in one order.
                columns = {header: column[::-1] for header, column in columns.items()}
            files.append(f"participants_{part + 1}", columns, self.style)

    def _columns(self, values: fields.FieldValues) -> dict[str, pa.Array]:
        field, instance = values.field, values.instance
        slots = self._decoded(field, values.slots)
        if field in headers.LIST_FIELDS and self.lists != "slots":
            return {self.naming.column(field, instance, None): self._one_cell(slots)}
        if len(slots) == 1 and field != 40002:
            return {self.naming.column(field, instance, None): slots[0]}
        # Contributory causes of death are the one array that is numbered from 1.
        numbered = enumerate(slots, start=1 if field == 40002 else 0)
        return {self.naming.column(field, instance, at): slot for at, slot in numbered}

    def _decoded(self, field: int, slots: list[pa.Array]) -> list[pa.Array]:
        if field in headers.ICD_FIELDS:
            texts = as_arrow(self._spelt(np.zeros(0, int))).dictionary
            return [texts.take(slot) for slot in slots]
        if field == headers.PROCEDURE_FIELD:
            return [self._procedures.take(slot) for slot in slots]
        if self.labels and field in headers.LABELS:
            codes, labels = map(pa.array, zip(*headers.LABELS[field].items(), strict=True))
            return [labels.take(pc.index_in(slot, codes)) for slot in slots]
        return slots

    @property
    def _procedures(self) -> pa.Array:
        labelled = [f"{code} {title}" for code, title in PROCEDURES.items()]
        return pa.array(labelled if self.labels else [code.replace(".", "") for code in PROCEDURES])

    def _spelt(self, codes: Any) -> pd.Categorical:
        return spelt(codes, "label" if self.labels else "code")

    def _one_cell(self, slots: list[pa.Array]) -> pa.Array:
        rows = len(slots[0])
        sizes = sum(slot.is_valid().to_numpy(zero_copy_only=False).astype(int) for slot in slots)
        filled = np.nonzero(np.arange(len(slots)) < np.reshape(sizes, (-1, 1)))
        items = pa.concat_arrays(slots).take(filled[1] * rows + filled[0])
        if self.lists == "json" and pa.types.is_string(items.type):
            items = pc.binary_join_element_wise('"', items, '"', "")
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        lists = pa.ListArray.from_arrays(offsets, items, mask=slots[0].is_null())
        if self.lists == "arrow":
            return lists
        texts = lists.cast(pa.list_(pa.string()))
        if self.lists == "pipes":
            return pc.binary_join(texts, "|")
        return pc.binary_join_element_wise("[", pc.binary_join(texts, ","), "]", "")

    def _write_records(self, files: TableFiles, population: Population, style: Style) -> None:
        def append(table: str, rows: pd.DataFrame, index: Any, **columns: Any) -> None:
            keys = {"eid": rows["person_id"], "ins_index": index}
            if style != _PORTAL:
                parts = [
                    *keys.values(),
                    *([columns["arr_index"]] if "arr_index" in columns else []),
                ]
                texts = [as_arrow(part).cast(pa.string()) for part in parts]
                keys = {f"dnx_{table}_id": pc.binary_join_element_wise(*texts, "-"), **keys}
            files.append(table, keys | columns, style)

        people, episodes, diagnoses = population.people, population.episodes, population.diagnoses
        sources = people.set_index("person_id")["country"].map(_HOSPITAL_SOURCES).astype("category")
        # An episode is dated by its start, and by the admission only if that is missing.
        no_start = (episodes["person_id"] + episodes["episode"]) % 13 == 0
        date = episodes["date"]
        append(
            "hesin",
            episodes,
            episodes["episode"],
            dsource=sources.reindex(episodes["person_id"]),
            epistart=date.mask(no_start),
            epiend=date + pd.Timedelta(days=3),
            admidate=date.where(no_start, date - pd.Timedelta(days=2)),
            disdate=date + pd.Timedelta(days=3),
        )
        code, is_icd9 = diagnoses["code"], version_of(diagnoses["code"]) == 9
        append(
            "hesin_diag",
            diagnoses,
            diagnoses["episode"],
            arr_index=diagnoses["position"] - 1,
            level=diagnoses["position"].clip(upper=2),
            diag_icd9=self._spelt(code.where(is_icd9, NO_CODE)),
            diag_icd9_nb=blank(len(code)),
            diag_icd10=self._spelt(code.mask(is_icd9, NO_CODE)),
            diag_icd10_nb=blank(len(code)),
        )
        procedures = population.procedures
        append(
            "hesin_oper",
            procedures,
            procedures["episode"],
            arr_index=np.zeros(len(procedures), int),
            level=np.ones(len(procedures), int),
            # An operation without a date of its own has that of its episode.
            opdate=procedures["date"].mask(procedures["person_id"] % 4 == 0),
            oper4=self._procedures.take(procedures["code"].cat.codes.to_numpy()),
        )
        for record, registered in enumerate(fields.death_registrations(people)):
            dead = people[registered]
            source = dead["country"].map(lambda name: "SCOT" if name == "scotland" else "E/W")
            index = np.full(len(dead), record)
            append("death", dead, index, dsource=source, date_of_death=dead["death_date"])
            for slot, cause in enumerate(("underlying_cause", "contributing_cause")):
                rows = dead[dead[cause] != NO_CODE]
                append(
                    "death_cause",
                    rows,
                    np.full(len(rows), record),
                    arr_index=np.full(len(rows), slot),
                    level=np.full(len(rows), slot + 1),
                    cause_icd10=self._spelt(rows[cause]),
                )


_RAP = Dialect(headers.FIELD_NAMES, lists="pipes", labels=True)

DIALECTS = {
    "ukb": Dialect(style=_QUOTED),
    "ukb-txt": Dialect(style=Style(".txt", "\t", row_end="\t\n")),
    "ukb-tab": Dialect(headers.R, Style(".tab", "\t", missing="NA")),
    "ukb-stata": Dialect(headers.STATA),
    "ukb-ukbtools": Dialect(headers.UKBTOOLS, Style(missing="NA")),
    "ukb-phesant": Dialect(headers.PHESANT),
    "ukb-spreadsheet": Dialect(style=SPREADSHEET),
    "ukb-split-gzip": Dialect(style=replace(_QUOTED, suffix=".csv.gz"), files=3),
    "ukb-records": Dialect(style=_QUOTED, records=_PORTAL),
    "ukb-rap": _RAP,
    "ukb-rap-raw": replace(_RAP, style=Style(".tsv", "\t"), labels=False),
    "ukb-rap-titles": replace(_RAP, naming=headers.FIELD_TITLES),
    "ukb-rap-ukb-format": replace(_RAP, naming=headers.UKBCONV),
    "ukb-rap-records": replace(_RAP, records=CSV),
    "ukb-dx": Dialect(headers.DX, lists="json"),
    "ukb-parquet": Dialect(headers.FIELD_NAMES, PARQUET, lists="arrow"),
}
