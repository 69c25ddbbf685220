"""The `cvd` command. Everything but Typer is imported on first use, so that help is instant."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from types import ModuleType
from typing import Annotated, Any, NoReturn

import typer

from cvd_core import __version__
from cvd_core.errors import CvdError, InputError

app = typer.Typer(
    help="Cohorts, models, scores and statistics from fundus photographs and health records. "
    "Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_STUDY = typer.Argument(metavar="STUDY", help="The study file.", show_default=False)
StudyFile = Annotated[str, _STUDY]
OptionalStudyFile = Annotated[str | None, _STUDY]
OutFolder = Annotated[str | None, typer.Option(metavar="DIR", help="Where the results go.")]


class Format(StrEnum):
    manifest = "manifest"
    tables = "tables"
    ukb = "ukb"
    omop = "omop"


class Precision(StrEnum):
    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


def _stages() -> ModuleType:
    from cvd_app import stages

    return stages


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cvd {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _columns(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{help} Repeatable.")


def _check_form(context: typer.Context, needed: Sequence[str]) -> None:
    """`score` and `analyze` take a study or their options, never a mixture."""
    given = [name for name, value in context.params.items() if value not in (None, "", (), [])]
    options = [f"--{name.replace('_', '-')}" for name in given if name != "study"]
    if "study" in given and options:
        raise InputError(f"{options[0]} is for use without a study file. Give one or the other.")
    if "study" not in given and not set(needed) <= set(given):
        raise InputError(f"Give a study file, or all of {', '.join(f'--{n}' for n in needed)}.")


@app.command()
def demo(folder: Annotated[str, typer.Argument(metavar="DIR", help="A new folder.")]) -> None:
    """Write a synthetic study into DIR and run it."""
    print(_stages().demo(folder))


@app.command()
def init(
    study: StudyFile = "study.toml",
    format: Annotated[Format, typer.Option(help="How your records are laid out.")] = Format.tables,
) -> None:
    """Write a commented study file."""
    from cvd_app.template import write_template

    print(write_template(study, format.value))


@app.command()
def check(study: StudyFile) -> None:
    """List the problems with a study and its inputs, in seconds."""
    from cvd_app.check import require_sound, show_what_is_read
    from cvd_core.study import load_study

    loaded = load_study(study)
    show_what_is_read(loaded)
    require_sound(loaded)
    print("No problems found.")


@app.command()
def run(study: StudyFile) -> None:
    """Check the study, then run every stage that is out of date."""
    print(_stages().run(study))


@app.command()
def cohort(study: StudyFile) -> None:
    """Build the cohorts (Spark)."""
    print(*_stages().cohort(study).values(), sep="\n")


@app.command()
def train(
    study: StudyFile,
    missing_only: Annotated[
        bool, typer.Option("--missing-only", help="Keep outdated models, as `cvd run` does.")
    ] = False,
) -> None:
    """Train missing and outdated models (Ray Train)."""
    print(*_stages().train(study, retrain=not missing_only).values(), sep="\n")


@app.command()
def score(
    context: typer.Context,
    study: OptionalStudyFile = None,
    model: Annotated[str | None, typer.Option(metavar="DIR", help="A model folder.")] = None,
    manifest: Annotated[
        str | None, typer.Option(metavar="FILE", help="One row a photograph.")
    ] = None,
    out: OutFolder = None,
    images: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The photographs' folder. Default: the manifest's."),
    ] = None,
    precision: Annotated[Precision | None, typer.Option(help="Default: auto.")] = None,
) -> None:
    """Score a study, or a manifest with one model (Ray Data)."""
    _check_form(context, needed=("model", "manifest", "out"))
    if study:
        print(*_stages().score(study).values(), sep="\n")
    else:
        chosen = (precision or Precision.auto).value
        print(_stages().score_manifest(model, manifest, out, images=images, precision=chosen))


@app.command()
def embed(
    study: StudyFile,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this model's backbone, not the pretrained one."),
    ] = None,
) -> None:
    """Write every photograph's embedding (Ray Data)."""
    print(*_stages().embed(study, model=model).values(), sep="\n")


@app.command()
def analyze(
    context: typer.Context,
    study: OptionalStudyFile = None,
    scores: Annotated[
        str | None, typer.Option(metavar="FILE", help="Any model's scores, CSV or Parquet.")
    ] = None,
    score: Annotated[list[str] | None, _columns("A score column.")] = None,
    out: OutFolder = None,
    horizon: Annotated[
        float | None, typer.Option(metavar="H", help="The scores are risks by H years.")
    ] = None,
    ranking: Annotated[list[str] | None, _columns("A score that is no risk by H.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Measure added value against this score.")
    ] = None,
    risk_threshold: Annotated[
        list[float] | None,
        typer.Option(metavar="T", help="A treatment threshold. Repeatable. Default: 0.075, 0.2."),
    ] = None,
    adjust: Annotated[list[str] | None, _columns("A covariate to adjust for.")] = None,
    subgroup: Annotated[list[str] | None, _columns("Also analyse by this.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=HEADER", help="Such as person_id=eid. Repeatable."),
    ] = None,
    event_codes: Annotated[
        str | None,
        typer.Option(metavar="1,2", help="The codes for censored, event and any competing event."),
    ] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The outcome's name. Repeatable.")
    ] = None,
    exact_counts: Annotated[
        bool | None, typer.Option("--exact-counts", help="Also write report-exact.html.")
    ] = None,
    control_fraction: Annotated[
        float | None,
        typer.Option(help="The share of controls kept in training, for prior correction."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="For the bootstrap. Default: 0.")] = None,
) -> None:
    """Compute the statistics of a study, or of anyone's scores (Spark)."""
    from cvd_core import storage
    from cvd_core.layout import Layout
    from cvd_core.study import load_study

    _check_form(context, needed=("scores", "score", "out"))
    if study:
        loaded = load_study(study)
        _stages().analyze(loaded)
        print(loaded.layout.estimates)
    elif out:
        _stages().analyze_scores(
            scores,
            score,
            out,
            horizon=horizon,
            ranking=ranking or (),
            baseline=baseline,
            risk_thresholds=risk_threshold or None,
            adjust=adjust or (),
            subgroups=subgroup or (),
            column_names=dict(map(_name_and_header, column or ())),
            event_codes=event_codes.split(",") if event_codes else None,
            outcome=outcome or None,
            exact_counts=bool(exact_counts),
            control_fraction=control_fraction,
            seed=seed or 0,
        )
        print(Layout(storage.resolve(out)).report)


def _name_and_header(option: str) -> tuple[str, str]:
    name, _, header = option.partition("=")
    if not (name and header):
        raise InputError(f"--column {option}: write NAME=HEADER, such as person_id=eid.")
    return name, header


@app.command()
def explain(study: StudyFile) -> None:
    """Explain predictions: Shapley values and saliency maps (Ray Data)."""
    print(_stages().explain(study))


@app.command()
def report(study: StudyFile) -> None:
    """Write report.html from the stored results."""
    print(_stages().report(study))


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)


def _start_and_end_quickly() -> None:
    """A short command spends a third of its time collecting garbage among imported modules."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Looking for pydantic's plug-ins opens every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. The exit status is 2 for wrong input and 1 for any other failure."""
    if sys.platform == "win32":
        _fail("cvd needs Linux or macOS. On Windows, run it in WSL 2.", 1)
    from cvd_app.interruption import stopping_tidily

    _start_and_end_quickly()
    try:
        with stopping_tidily():
            app(arguments, prog_name="cvd")
    except CvdError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except Exception as error:
        # An engine's own message may quote a person's values, so it is not shown.
        if not (notes := getattr(error, "__notes__", None)):
            raise
        _fail(f"cvd failed unexpectedly ({type(error).__name__}). {notes[-1]}", 1)
