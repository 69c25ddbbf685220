"""The commented study file that `cvd init` writes, drawn from the settings' own descriptions."""

import json
import textwrap
from collections.abc import Collection, Iterable

from pydantic import BaseModel

from cvd_core import storage
from cvd_core.clinical.definitions import BUILT_IN_DEFINITIONS
from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.errors import InputError
from cvd_core.settings import columns
from cvd_core.study import Study

_SECTIONS = ("definitions", "training", "scoring", "analysis", "explanations", "report")
_EXAMPLES = {
    "models": '["clinical", "multimodal"]',
    "trained_models": '["models/multimodal"]',
}
_TABLES = """
# An outcome or input of your own. Built in: {definitions}.
# [definitions.mace]
# includes = ["myocardial_infarction", "ischaemic_stroke"]
# opcs4 = ["K40-K46", "K49", "K50", "K75"]

# A measurement of your own. Built in: {variables}.
# [variables.waist_cm]
# ukb_field = 48
# range = [40, 200]

# A model of your own, in place of the list of models above.
# [models.retina_risk]
# inputs = ["photograph", "age", "sex", "smoker"]
# target = "incident"  # Or "prevalent", or a numeric column such as "age"."""
_LAPTOP_RECIPE = {"backbone": "vit", "init": "hf:facebook/dinov2-small", "freeze_backbone": True}
_PAPERS_RECIPE = """\
# The paper's recipe needs a GPU. To follow it, delete the three lines above: the defaults are
# backbone = "densenet169" at 448 pixels, with init = "autoencoder", fine-tuned."""
_CENSOR_DATE = (
    "# The last day of complete records. Without an end of records nobody is followed up."
)
_COHORTS = {
    "manifest": """\
path = "manifest.csv"  # One row a photograph: person_id, image, label and any risk factors.
# images = "photos/"  # Default: the manifest's folder.""",
    "tables": f"""\
path = "records/"  # Holds the tables people, diagnoses, measurements and photographs.
images = "photos/"
{_CENSOR_DATE}
# censor_date = 2022-12-31""",
    "ukb": f"""\
path = "ukb/"  # The export: a file, or a folder whose tables are recognised by their headers.
images = "ukb/fundus/"
{_CENSOR_DATE}
# Take the dates of your own release from UK Biobank.
# censor_date = {{ england = 2022-10-31, scotland = 2022-08-31, wales = 2022-05-31 }}""",
    "omop": """\
path = "omop/"  # The CDM tables, and a table named photographs.
images = "photos/\"""",
}
_MAPPINGS: dict[str, dict[str, type[BaseModel]]] = {
    "tables": {
        "people": columns.PeopleMapping,
        "diagnoses": columns.DiagnosesMapping,
        "procedures": columns.ProceduresMapping,
        "measurements": columns.MeasurementsMapping,
        "photographs": columns.PhotographsMapping,
    },
    "omop": {"photographs": columns.PhotographsMapping},
}


def _toml(value: object) -> str:
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return "..." if value is None else json.dumps(value)


def _keys(section: BaseModel, leave_out: Collection[str] = ()) -> Iterable[str]:
    for key, field in type(section).model_fields.items():
        if key not in leave_out:
            value = _EXAMPLES.get(key) or _toml(getattr(section, key))
            yield f"# {field.alias or key} = {value}".ljust(34) + f"  # {field.description}"


def _cohort(format: str) -> Iterable[str]:
    yield f"\n[cohorts.{format}]"
    yield 'role = "development"  # Or "external", to validate on all of it.'
    yield f'format = "{format}"'
    yield _COHORTS[format]
    yield '# withdrawals = "withdrawals/*.csv"  # Lists of withdrawn people, one id a line.'
    for table, mapping in _MAPPINGS.get(format, {}).items():
        yield f"\n[cohorts.{format}.{table}]  # Name the columns that your files call otherwise."
        yield from _keys(mapping())
    if format == "ukb":
        from spark_etl.sources.ukb.export_list import export_advice

        yield ""
        for line in export_advice(None):
            yield from _comment(line)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(
        text, 98, initial_indent="# ", subsequent_indent="# ", break_long_words=False
    )


def _section(name: str) -> Iterable[str]:
    yield f"\n[{name}]"
    chosen = _LAPTOP_RECIPE if name == "training" else {}
    if chosen:
        yield "# A frozen DINOv2, which a laptop can finish. It is downloaded from Hugging Face."
        yield from (f"{key} = {_toml(value)}" for key, value in chosen.items())
        yield _PAPERS_RECIPE
    section = Study.model_fields[name].get_default(call_default_factory=True)
    yield from _keys(type(section).model_validate(chosen), leave_out=chosen)


def study_template(format: str) -> str:
    definitions, variables = ", ".join(BUILT_IN_DEFINITIONS), ", ".join(BUILT_IN_VARIABLES)
    lines = [
        "# A cvd study. Paths are relative to this file, or s3://. Commented keys show defaults.",
        "# Run `cvd check` on it, then `cvd run`.\n",
        *_keys(Study.model_construct(cohorts={}), leave_out=("cohorts", "variables", *_SECTIONS)),
        *_cohort(format),
        _TABLES.format(definitions=definitions, variables=variables),
        *(line for name in _SECTIONS for line in _section(name)),
    ]
    return "\n".join(lines) + "\n"


def write_template(path: str, format: str) -> str:
    """Write a new study file and return its location."""
    location = storage.resolve(path)
    if storage.exists(location) or storage.is_folder(location):
        raise InputError(f"{location} already exists. Name a new file: cvd init other.toml")
    storage.write_bytes(location, study_template(format).encode(), replacing=None)
    return location
