"""The vision transformer (Dosovitskiy et al., 2021), with its shape read from its weights.

LayerScale and register tokens are optional, which covers DINOv2 and the RETFound models.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.settings.backbones import HUB_PREFIX, BackboneSettings
from cvd_ray.backbones.interface import Backbone
from cvd_ray.backbones.vit_weights import Checkpoint, Shape
from cvd_ray.backbones.weight_files import open_weights

if TYPE_CHECKING:
    import keras
    import openvino as ov

_SIZES = {(192, 12): "Ti", (384, 12): "S", (768, 12): "B", (1024, 24): "L", (1280, 32): "H"}


class VisionTransformer(Backbone):
    names = ("vit",)
    saliency_method = "gradient × activation"
    model: "keras.Model"

    def __init__(self, spec: BackboneSpec, seed: int) -> None:
        from cvd_ray.backbones.vit_layers import network

        super().__init__(spec, seed)
        self.model = network(spec)

    @classmethod
    def check_keys(cls, settings: BackboneSettings) -> None:
        if not (settings.init_file or settings.init.startswith(HUB_PREFIX)):
            raise InputError(
                "training.init: a vit takes its shape from its weights. Set init = "
                '"hf:facebook/dinov2-small", or another repository or a file.'
            )

    @classmethod
    def describe(cls, settings: BackboneSettings) -> BackboneSpec:
        with open_weights(settings) as file:
            checkpoint = Checkpoint(file)
            shape, chosen = checkpoint.shape(), checkpoint.usage()
        if settings.image_size % shape.patch:
            nearest = round(settings.image_size / shape.patch) * shape.patch
            raise InputError(
                f"training.image_size: these weights cut a crop into patches of {shape.patch} "
                f"pixels, so it must be a multiple of that, such as {nearest}."
            )
        keys = {"pooling", "pixel_mean", "pixel_sd"}
        chosen |= settings.model_dump(include=keys, exclude_none=True)
        return BackboneSpec(
            name=settings.backbone, image_size=settings.image_size, shape=shape._asdict(), **chosen
        )

    @classmethod
    def title(cls, spec: BackboneSpec) -> str:
        shape = Shape(**spec.shape)
        size = _SIZES.get((shape.width, shape.depth), f"{shape.width}x{shape.depth}")
        registers = f" with {shape.registers} registers" if shape.registers else ""
        return f"ViT-{size}/{shape.patch}{registers}"

    @classmethod
    def feature_count(cls, spec: BackboneSpec) -> int:
        return spec.shape["width"] * (2 if spec.pooling == "both" else 1)

    @classmethod
    def block_count(cls, spec: BackboneSpec) -> int:
        return spec.shape["depth"]

    @classmethod
    def fine_tuning_defaults(cls, settings: BackboneSettings) -> dict[str, Any]:
        """RETFound's recipe (Zhou et al., 2023), with a rate that suits a batch of this size."""
        return {
            "optimizer": "adamw",
            "learning_rate": 0.0001,
            "weight_decay": 0.05,
            "warmup_epochs": 2,
            "layer_decay": 0.65,
            "batch_size": 16,
        }

    def load_pretrained(self, settings: BackboneSettings) -> None:
        shape = Shape(**self.spec.shape)
        with open_weights(settings) as file:
            variables = self.variables()
            for name, value in Checkpoint(file).weights(shape, self.spec.image_size):
                variables[name].assign(value)

    def blocks(self) -> list[list["keras.Layer"]]:
        """The last block comes with the LayerNorm that follows it."""
        _, *layers, norm = self.model.layers
        return [[layer] for layer in layers[:-1]] + [[layers[-1], norm]]

    def exported(self) -> "ov.Model":
        from cvd_ray.backbones.export import convert

        return convert(self.model)

    def _evidence(self, crop: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Each patch's difference from the average patch, times the output's gradient by it.

        It is taken where patches last reach the features: the class token reads them in the last
        attention, and a mean takes them from the last LayerNorm.
        """
        import tensorflow as tf

        _, *layers, last, pooling = self.model.layers
        tokens = tf.constant(crop[None], tf.float32)
        for layer in layers:
            tokens = layer(tokens)
        with tf.GradientTape() as tape:
            attended = last.standardise(tokens)
            tape.watch(attended)
            final = pooling.standardise(last.update(tokens, attended))
            output = tf.reduce_sum(pooling.pool(final) * tf.cast(gradient, tf.float32))
        sources = [attended] if self.spec.pooling == "cls" else [attended, final]
        side = self.spec.image_size // self.spec.shape["patch"]
        values, slopes = (
            np.concatenate([each.numpy()[0, -(side**2) :] for each in tensors], axis=-1)
            for tensors in (sources, tape.gradient(output, sources))
        )
        return ((values - values.mean(axis=0)) * slopes).sum(axis=-1).reshape(side, side)
