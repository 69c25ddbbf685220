"""The [training] section."""

import re
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from cvd_core import storage
from cvd_core.settings.base import Location, Section, suggestion

HUB_PREFIX = "hf:"
_NAMED_STARTS = ["autoencoder", "random", "imagenet"]
_WEIGHT_FILES = (".safetensors", ".h5")


class TrainingSettings(Section):
    backbone: Literal["densenet169", "densenet121", "densenet-tiny"] = Field(
        "densenet169", description="The network that reads the photograph."
    )
    image_size: int = Field(448, ge=32, le=2048, description="The side of a crop, in pixels.")
    epochs: int = Field(20, ge=1, le=10_000, description="Passes over the training rows.")
    init: str = Field(
        "autoencoder",
        description="The backbone's start: autoencoder, random, imagenet, hf:OWNER/NAME or a file.",
    )
    freeze_backbone: bool = Field(
        False, description="Train only the heads, on stored features, without augmentation."
    )
    batch_size: int = Field(4, ge=1, le=65_536, description="Rows in a step, on each worker.")
    optimizer: Literal["sgd", "adam", "adamw"] = Field("sgd", description="The optimiser.")
    learning_rate: float = Field(0.001, gt=0, description="The first rate, for one worker.")
    momentum: float = Field(0.0, ge=0, lt=1, description="For sgd.")
    decay: float = Field(0.9, gt=0, le=1, description="What the rate is multiplied by.")
    decay_epochs: int = Field(10, ge=1, description="Epochs between two decays.")
    augment: bool = Field(True, description="Random flips, rotation, brightness and zoom.")
    patience: int | None = Field(
        None, ge=1, description="Stop after this many epochs without a better validation loss."
    )
    validation_fraction: float = Field(
        0.15, gt=0, lt=1, description="With patience, the share of development people held out."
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
    workers: int = Field(1, ge=1, description="Ray Train workers. They share every step.")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="auto takes one GPU for each worker if Ray has any."
    )
    mixed_precision: bool = Field(True, description="Compute the backbone in float16 on a GPU.")
    max_failures: int = Field(3, ge=0, description="Restarts after a worker dies.")

    @property
    def init_file(self) -> str | None:
        named = self.init in _NAMED_STARTS or self.init.startswith(HUB_PREFIX)
        return None if named else self.init

    def for_pretraining(self) -> Self:
        """The autoencoder's recipe. The paper gives none, and plain SGD barely moves a U-Net."""
        recipe = {"optimizer": "adam", "learning_rate": 0.0001, "momentum": 0.0, "patience": None}
        return self.model_copy(update=recipe | {"epochs": self.pretraining_epochs or self.epochs})

    @field_validator("init")
    @classmethod
    def _known_start(cls, init: str, info: ValidationInfo) -> str:
        if init.startswith(HUB_PREFIX):
            if not re.fullmatch(r"[\w.-]+/[\w.-]+", init.removeprefix(HUB_PREFIX)):
                raise ValueError("must look like hf:timm/densenet121.tv_in1k")
            return init
        if init in _NAMED_STARTS:
            return init
        if init.endswith(_WEIGHT_FILES) and ("://" not in init or storage.is_s3(init)):
            return storage.resolve(init, (info.context or {}).get("folder"))
        raise ValueError(
            f"is neither a known start nor a local or s3:// {' or '.join(_WEIGHT_FILES)} file. "
            + suggestion(init, _NAMED_STARTS)
        )

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.init == "imagenet" and self.backbone == "densenet-tiny":
            raise ValueError("densenet-tiny has no ImageNet weights. Use densenet121.")
        if self.pretraining_manifest and self.init != "autoencoder":
            raise ValueError('pretraining_manifest is only used with init = "autoencoder".')
        if self.pretraining_images and not self.pretraining_manifest:
            raise ValueError("pretraining_images needs pretraining_manifest.")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError('momentum is only used with optimizer = "sgd".')
        return self
