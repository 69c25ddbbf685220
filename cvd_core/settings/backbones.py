"""The keys of [training] that choose the backbone and its first weights."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from cvd_core import storage
from cvd_core.errors import suggestion
from cvd_core.settings.base import Section

HUB_PREFIX = "hf:"
ONNX = ".onnx"
_NAMED_STARTS = ["autoencoder", "random", "imagenet"]
_WEIGHT_FILES = (".safetensors", ".pth", ".pt", ".h5")

Pooling = Literal["cls", "mean", "both"]
_Mean = Annotated[float, Field(ge=0, le=1)]
_Sd = Annotated[float, Field(gt=0, le=1)]
PixelMean = tuple[_Mean, _Mean, _Mean]
PixelSd = tuple[_Sd, _Sd, _Sd]


class BackboneSettings(Section):
    backbone: str = Field(
        "densenet169",
        description="What reads the photograph: densenet169, densenet121, vit or an .onnx file.",
    )
    image_size: int = Field(
        448, ge=32, le=2048, description="The side of a crop, in pixels. Other than DenseNets: 224."
    )
    init: str = Field(
        "autoencoder",
        description="The backbone's start: autoencoder, random, imagenet, hf:OWNER/NAME or a file.",
    )
    pooling: Pooling | None = Field(
        None, description="A vit's features: cls (the default), mean of its patches, or both."
    )
    pixel_mean: PixelMean | None = Field(
        None, description="Red, green and blue, from 0 to 1. Default: the weights', or ImageNet's."
    )
    pixel_sd: PixelSd | None = Field(
        None, description="What pixels are divided by, once pixel_mean is subtracted."
    )
    unfrozen_blocks: int | None = Field(
        None, ge=1, description="Fine-tune only this many of the last blocks. Default: all."
    )

    @property
    def init_file(self) -> str | None:
        """The user's file that holds the first weights, if there is one."""
        named = self.init in _NAMED_STARTS or self.init.startswith(HUB_PREFIX)
        return None if named else self.init

    @property
    def is_pretrained(self) -> bool:
        """Whether the first weights come from outside this study."""
        return self.init not in ("autoencoder", "random")

    @property
    def can_fine_tune(self) -> bool:
        return not self.backbone.lower().endswith(ONNX)

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_other_backbones(cls, given: Any) -> Any:
        """Nearly all published weights are for 224 pixels. The paper's DenseNet saw 448."""
        backbone = given.get("backbone") if isinstance(given, dict) else None
        if backbone is None or str(backbone).startswith("densenet"):
            return given
        own_start = {"init": backbone} if str(backbone).lower().endswith(ONNX) else {}
        return {"image_size": 224} | own_start | given

    @field_validator("backbone")
    @classmethod
    def _name_or_file(cls, backbone: str, info: ValidationInfo) -> str:
        """Which names there are is for `cvd_ray.backbones` to say."""
        if re.fullmatch(r"[\w-]+", backbone):
            return backbone
        if location := _file(backbone, (ONNX,), info):
            return location
        raise ValueError(f"is neither a backbone's name nor a local or s3:// {ONNX} file")

    @field_validator("init")
    @classmethod
    def _known_start(cls, init: str, info: ValidationInfo) -> str:
        if init.startswith(HUB_PREFIX):
            if not re.fullmatch(r"[\w.-]+/[\w.-]+", init.removeprefix(HUB_PREFIX)):
                raise ValueError("must look like hf:facebook/dinov2-small")
            return init
        if init in _NAMED_STARTS:
            return init
        if location := _file(init, (*_WEIGHT_FILES, ONNX), info):
            return location
        raise ValueError(
            f"is neither a known start nor a local or s3:// file ({', '.join(_WEIGHT_FILES)}). "
            + suggestion(init, _NAMED_STARTS)
        )

    @model_validator(mode="after")
    def _backbone_keys_agree(self) -> Self:
        if not self.can_fine_tune and (self.init != self.backbone or self.unfrozen_blocks):
            raise ValueError("An ONNX encoder is used as it is, without init or unfrozen_blocks.")
        if self.can_fine_tune and self.init.lower().endswith(ONNX):
            raise ValueError("An ONNX file is a whole network. Name it as backbone, not as init.")
        if (self.pixel_mean is None) != (self.pixel_sd is None):
            raise ValueError("Give both pixel_mean and pixel_sd, or neither.")
        return self


def _file(path: str, endings: tuple[str, ...], info: ValidationInfo) -> str | None:
    if path.lower().endswith(endings) and ("://" not in path or storage.is_s3(path)):
        return storage.resolve(path, (info.context or {}).get("folder"))
    return None
