"""model.json: what a model predicts, from what, and how it was fitted."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cvd_core.covariates import SEXES, Covariate
from cvd_core.models import PHOTOGRAPH
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.training_provenance import Record, TrainingProvenance
from cvd_core.provenance import FORMAT_VERSION, package_versions
from cvd_core.targets import AnyTarget, Prevalent
from cvd_core.targets.target import ScoreKind

# The paper gives the number of layers but not their widths.
CLINICAL_WIDTHS = (16, 16, 16, 16, 16)
FUSION_WIDTHS = (128, 64, 64, 32)
DROPOUT = 0.3


class HeadShape(Record):
    """The layers above the backbone. With no widths the head is a regression."""

    clinical_widths: tuple[int, ...] = ()
    fusion_widths: tuple[int, ...] = ()
    dropout: float = 0.0

    @classmethod
    def of(cls, method: str, *, has_covariates: bool) -> Self:
        if method != "network":
            return cls()
        clinical = CLINICAL_WIDTHS if has_covariates else ()
        return cls(clinical_widths=clinical, fusion_widths=FUSION_WIDTHS, dropout=DROPOUT)

    @property
    def dropout_units(self) -> int:
        """The length of a mask: dropout follows every fusion layer but the first."""
        return sum(self.fusion_widths[1:])


class Recipe(Record):
    """How a network descends, with every default filled in. The keys are those of [training]."""

    optimizer: Literal["sgd", "adam", "adamw"]
    learning_rate: float
    batch_size: int
    epochs: int
    """The most; `ModelIndex.counts` has those that were run."""
    momentum: float = 0.0
    weight_decay: float = 0.0
    decay: float = 1.0
    decay_epochs: int = 10
    warmup_epochs: float = 0.0
    layer_decay: float = 1.0
    patience: int | None = None
    tolerance: float = 0.0
    """The share by which `patience` epochs had to lower the validation loss to be worth more."""
    validation_fraction: float | None = None
    """None if nobody was held out."""
    refits: bool = False
    """Whether it was then fitted again to everyone, for the number of epochs that did best."""
    averages_weights: bool = False
    """Whether the weights kept are the mean over an epoch's steps."""
    starts_from_probe: bool = False
    """Whether the head started along a ridge regression on all its inputs."""
    rescales_outputs: bool = False
    """Whether the output layer was then stretched, to undo dropout's pull towards the mean."""
    augment: bool = False
    unfrozen_blocks: int | None = None
    keeps_batch_statistics: bool = False
    """Whether BatchNorm kept its pretrained statistics while the backbone was fine-tuned."""
    workers: int = 1
    precision: str = "float32"
    """What the backbone computed in. Weights are always float32."""


class Regression(Record):
    """How a `logistic` or `cox` model took in the photograph's features."""

    principal_components: int | None = None
    penalty: float | None = None
    """The ridge penalty on the features, as the inverse of a normal prior's variance."""


class ModelIndex(Record):
    format_version: int = FORMAT_VERSION
    name: str
    fingerprint: str
    """Of the training rows and the settings."""
    method: Literal["network", "logistic", "cox"] = "network"
    target: AnyTarget = Prevalent()
    outcome: str | None = None
    """None for a numeric target, and in format version 1, which did not record it."""
    definitions: dict[str, Any] = {}
    """What defined the outcome, and each input that the study defines, by name."""
    covariates: tuple[Covariate, ...] = ()
    imputed: dict[str, int] = {}
    """For each covariate that was filled, in how many training rows. Rounded, like `counts`."""
    backbone: BackboneSpec | None = None
    backbone_fingerprint: str | None = None
    preprocessing_version: int | None = None
    init: str | None = None
    """The backbone's start, as [training] named it. Of a file, only the name."""
    frozen: bool = False
    head: HeadShape = HeadShape()
    recipe: Recipe | None = None
    """None for a regression."""
    regression: Regression = Regression()
    seed: int = 0
    trained_on: tuple[TrainingProvenance, ...] = ()
    external_cohorts: tuple[str, ...] | None = None
    """The study's other cohorts when the model was trained; None if that was not recorded."""
    twin_of: str | None = None
    """The model on whose rows this one was trained."""
    kept_from_pretraining: tuple[str, ...] = ()
    """Digests of the pretraining manifest's people who were left out of pretraining."""
    synthetic: bool = False
    counts: dict[str, int] = {}
    """Counts of people and rows are rounded, with 0 for 0 to 7. Format version 1's are exact."""
    packages: dict[str, str] = Field(default_factory=package_versions)
    files: dict[str, str] = {}
    """The SHA-256 of each file."""

    @property
    def uses_photograph(self) -> bool:
        return self.backbone is not None

    @property
    def inputs(self) -> tuple[str, ...]:
        names = tuple(covariate.name for covariate in self.covariates)
        return (PHOTOGRAPH, *names) if self.backbone else names

    @property
    def imputes(self) -> bool:
        return any(covariate.fill is not None for covariate in self.covariates)

    @property
    def score_kind(self) -> ScoreKind:
        return self.target.score_kind

    @property
    def horizon_years(self) -> float | None:
        return getattr(self.target, "horizon_years", None)

    @property
    def control_fraction(self) -> float:
        """The share of controls kept; 1 for a target that does not undersample."""
        return getattr(self.target, "control_fraction", 1.0)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        is_old = isinstance(fields, dict) and "architecture" in fields
        return fields | _from_version_1(fields) if is_old else fields


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that a model of prevalent disease left unsaid, or kept elsewhere."""
    shape, settings = fields["architecture"], fields["settings"]
    is_network = bool(shape["fusion_widths"])
    return {
        "method": "network" if is_network else "logistic",
        "target": Prevalent(control_fraction=fields["control_fraction"]),
        "covariates": [
            Covariate(name=name, categories=SEXES if name == "sex" else ())
            for name in shape["risk_factors"]
        ],
        "backbone": shape["backbone"]
        and BackboneSpec(name=shape["backbone"], image_size=shape["image_size"]),
        "init": settings.get("init"),
        "frozen": settings.get("freeze_backbone", False),
        "head": shape,
        "recipe": settings if "optimizer" in settings else None,
    }
