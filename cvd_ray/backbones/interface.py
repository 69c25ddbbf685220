"""What training, scoring and explanations may ask of any backbone."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import safetensors.numpy

from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.settings.backbones import BackboneSettings

if TYPE_CHECKING:
    import keras
    import openvino as ov

Tensor = Any
Variables = dict[str, "keras.Variable"]

SPEC_KEY = "backbone"
"""Where a weights file's header keeps the spec."""


@dataclass(frozen=True)
class Autoencoder:
    variables: Variables
    """The backbone's and the decoder's."""
    redraw: Callable[[Tensor, bool], Tensor]
    """From 0-255 pixels, and whether this is training, to pixels from 0 to 1."""


class Backbone(ABC):
    """A network from RGB pixels of 0 to 255, [n, size, size, 3], to features [n, width].

    The class methods need no engine, so a family's file imports Keras inside its functions.
    """

    names: ClassVar[tuple[str, ...]] = ()
    """What a study may write as `backbone`."""
    saliency_method: ClassVar[str]
    """The name of what `saliency` draws, for captions."""
    has_keras_model: ClassVar[bool] = True
    """Without one it cannot be fine-tuned, and only OpenVINO can run it."""
    model: "keras.Model | None" = None

    def __init__(self, spec: BackboneSpec, seed: int) -> None:
        self.spec = spec
        self.width = self.feature_count(spec)

    @classmethod
    def answers_to(cls, name: str) -> bool:
        return name in cls.names

    @classmethod  # noqa: B027
    def check_keys(cls, settings: BackboneSettings) -> None:
        """Raise InputError if keys of [training] do not suit this family."""

    @classmethod
    @abstractmethod
    def describe(cls, settings: BackboneSettings) -> BackboneSpec:
        """The spec that the settings and their weights imply. Raises InputError on a misfit."""

    @classmethod
    @abstractmethod
    def title(cls, spec: BackboneSpec) -> str: ...

    @classmethod
    @abstractmethod
    def feature_count(cls, spec: BackboneSpec) -> int: ...

    @classmethod
    def block_count(cls, spec: BackboneSpec) -> int:
        """How many blocks follow the stem."""
        return 0

    @classmethod
    def fine_tuning_defaults(cls, settings: BackboneSettings) -> dict[str, Any]:
        return {}

    @abstractmethod
    def load_pretrained(self, settings: BackboneSettings) -> None: ...

    @abstractmethod
    def exported(self) -> "ov.Model":
        """The same function as an OpenVINO graph."""

    def blocks(self) -> list[list["keras.Layer"]]:
        """The layers with weights: the stem's, then each block's, from input to output."""
        return []

    def variables(self) -> Variables:
        """Every weight, under the name that it has in a weights file."""
        return named_variables([layer for block in self.blocks() for layer in block])

    def depths(self) -> dict[str, int]:
        """For layer-wise decay: how many blocks lie between each variable's and the features."""
        blocks = enumerate(reversed(self.blocks()))
        return {name: depth for depth, block in blocks for name in named_variables(block)}

    def unfreeze(self, last_blocks: int | None) -> None:
        """Leave only the variables of the last blocks `trainable`; None leaves all."""
        for depth, block in enumerate(reversed(self.blocks())):
            for layer in block:
                layer.trainable = last_blocks is None or depth < last_blocks

    def weights(self) -> dict[str, np.ndarray]:
        """All that `assign` needs to restore this backbone."""
        return {name: np.array(variable.numpy()) for name, variable in self.variables().items()}

    def assign(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take this backbone's weights from among these."""
        for name, variable in self.variables().items():
            variable.assign(weights[name])

    def metadata(self) -> dict[str, str]:
        """What a weights file's header must hold for the file to serve as another `init`."""
        return {SPEC_KEY: self.spec.model_dump_json()}

    def fingerprint(self) -> str:
        """The same for any two backbones that turn a crop into the same features."""
        # Defaults are left out, so that a model of format version 1 keeps its fingerprint.
        own = self.spec.model_dump(exclude={"name", "image_size"}, exclude_defaults=True)
        size = self.spec.image_size
        header = f"{(None, size, size, 3)}{json.dumps(own, sort_keys=True) if own else ''}"
        digest = hashlib.sha256(header.encode())
        digest.update(safetensors.numpy.save(self.weights()))
        return digest.hexdigest()[:32]

    def files(self) -> dict[str, bytes]:
        """backbone.xml and backbone.bin, for a model folder."""
        from cvd_ray.backbones.export import files_of

        return files_of(self.exported())

    def features(self, pixels: Tensor, training: bool) -> Tensor:
        """Float32 features that gradients pass through.

        `training` only chooses between the batch's BatchNorm statistics and the stored ones.
        """
        if self.model is None:
            raise TypeError("TensorFlow cannot run this backbone.")
        return self.model(pixels, training=training)

    def batch_norms(self) -> list["keras.Layer"]:
        """The layers whose stored statistics must be measured again after training."""
        layers = [layer for block in self.blocks() for layer in block]
        return [layer for layer in layers if layer.trainable and hasattr(layer, "moving_mean")]

    def batch_moments(self, pixels: Tensor) -> Tensor:
        """A batch's means and variances, [2, channels], for `batch_norms` laid end to end."""
        raise TypeError("This backbone has no BatchNorm.")

    def autoencoder(self, seed: int) -> Autoencoder:
        raise TypeError("This backbone has no autoencoder.")

    def saliency(self, crop: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Where a crop raises an output, given the output's `gradient` by the features.

        A coarse grid from 0 to 1, which is 0 outside the field of view.
        """
        from cvd_ray.backbones.saliency import within_field_of_view

        return within_field_of_view(self._evidence(crop, gradient), crop)

    @abstractmethod
    def _evidence(self, crop: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """How much each cell of a grid over the crop raises the output."""


def named_variables(layers: list["keras.Layer"]) -> Variables:
    return {f"backbone/{layer.name}/{w.name}": w for layer in layers for w in layer.weights}


def pixel_scaling(spec: BackboneSpec) -> tuple[np.ndarray, np.ndarray]:
    """What to multiply 0-255 pixels by, and what to add then, for each colour."""
    mean, sd = np.array(spec.pixel_mean), np.array(spec.pixel_sd)
    return 1 / (255 * sd), -mean / sd
