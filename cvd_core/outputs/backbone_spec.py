"""What a model's index says of its backbone: all that is needed to build it again."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from cvd_core.settings.backbones import Pooling

Colour = tuple[float, float, float]

IMAGENET_MEAN: Colour = (0.485, 0.456, 0.406)
IMAGENET_SD: Colour = (0.229, 0.224, 0.225)


class BackboneSpec(BaseModel):
    """Format version 1 stored only a name and an image size, and meant these defaults."""

    model_config = ConfigDict(frozen=True)

    name: str
    image_size: int
    pooling: Pooling = "mean"
    pixel_mean: Colour = IMAGENET_MEAN
    pixel_sd: Colour = IMAGENET_SD
    shape: dict[str, Any] = {}
    """What the family read from the weights, such as a transformer's width and depth."""
