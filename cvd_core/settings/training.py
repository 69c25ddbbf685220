"""The [training] section."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cvd_core.settings.backbones import BackboneSettings
from cvd_core.settings.base import Location

PAPER = {"recipe": "paper"}
_BY_RECIPE = "Default: the recipe's."


class TrainingSettings(BackboneSettings):
    freeze_backbone: bool = Field(
        False, description="Train only the heads, on stored features, without augmentation."
    )
    folds: int | None = Field(
        None, ge=2, le=100, description="Also cross-validate every model, in this many folds."
    )
    recipe: Literal["auto", "paper"] = Field(
        "auto", description="auto suits the defaults below to each model. paper: plain SGD for all."
    )
    epochs: int | None = Field(
        None, ge=1, le=10_000, description=f"The most passes over the training rows. {_BY_RECIPE}"
    )
    batch_size: int | None = Field(
        None, ge=1, le=65_536, description=f"Rows in a step, on each worker. {_BY_RECIPE}"
    )
    optimizer: Literal["sgd", "adam", "adamw"] | None = Field(
        None, description=f"The optimiser. {_BY_RECIPE}"
    )
    learning_rate: float | None = Field(
        None, gt=0, description=f"The first rate, for one worker. {_BY_RECIPE}"
    )
    momentum: float = Field(0.0, ge=0, lt=1, description="For sgd.")
    weight_decay: float | None = Field(
        None, ge=0, description=f"Decoupled weight decay. {_BY_RECIPE}"
    )
    decay: float = Field(0.9, gt=0, le=1, description="What the rate is multiplied by.")
    decay_epochs: int = Field(10, ge=1, description="Epochs between two decays.")
    warmup_epochs: float | None = Field(
        None, ge=0, description=f"Epochs over which a backbone's rate rises from 0. {_BY_RECIPE}"
    )
    layer_decay: float | None = Field(
        None, gt=0, le=1, description=f"A block's rate as a share of the next one's. {_BY_RECIPE}"
    )
    augment: bool = Field(True, description="Random flips, rotation, brightness and zoom.")
    patience: int | None = Field(
        None,
        ge=0,
        description="Epochs without a lower validation loss before stopping; 0 never stops.",
    )
    validation_fraction: float = Field(
        0.15, gt=0, lt=1, description="The share of development people held out to stop early."
    )
    pretraining_manifest: Location | None = Field(
        None, description="Unlabelled photographs for the autoencoder. Default: development's."
    )
    pretraining_images: Location | None = Field(
        None, description="The folder that those paths start from. Default: the manifest's."
    )
    pretraining_epochs: int | None = Field(
        None, ge=1, le=10_000, description="Epochs of the autoencoder. Default: epochs."
    )
    workers: int = Field(1, ge=1, description="Ray Train workers.")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="auto gives each worker a GPU if Ray has any that TensorFlow can use."
    )
    mixed_precision: bool = Field(
        True,
        description="Train the backbone in float16 on a GPU, or bfloat16 on a CPU that has it.",
    )
    xla: bool = Field(True, description="Compile the backbone's step with XLA on a GPU.")
    max_failures: int = Field(3, ge=0, description="Restarts after a worker dies.")

    @model_validator(mode="before")
    @classmethod
    def _freeze_what_cannot_learn(cls, given: Any) -> Any:
        if isinstance(given, dict) and str(given.get("backbone")).lower().endswith(".onnx"):
            return {"freeze_backbone": True} | given
        return given

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if not (self.can_fine_tune or self.freeze_backbone):
            raise ValueError("An ONNX backbone cannot be fine-tuned. Remove freeze_backbone.")
        if self.unfrozen_blocks and self.freeze_backbone:
            raise ValueError("unfrozen_blocks is only used with freeze_backbone = false.")
        if self.pretraining_manifest and self.init != "autoencoder":
            raise ValueError('pretraining_manifest is only used with init = "autoencoder".')
        if self.pretraining_images and not self.pretraining_manifest:
            raise ValueError("pretraining_images needs pretraining_manifest.")
        if self.momentum and self.optimizer not in (None, "sgd"):
            raise ValueError('momentum is only used with optimizer = "sgd".')
        return self
