"""The vision transformer in Keras. Weights have timm's names and PyTorch's order of axes.

Under mixed precision only the matrix products are narrowed. The tokens that pass from block to
block stay in float32, as a few of their values are hundreds of times the rest.
"""

import keras
import numpy as np
from keras import ops

from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_ray.backbones.interface import Tensor, pixel_scaling
from cvd_ray.backbones.vit_weights import Shape


def network(spec: BackboneSpec) -> keras.Model:
    """From 0-255 pixels to features, with weights of zero."""
    shape = Shape(**spec.shape)
    pixels = keras.Input((spec.image_size, spec.image_size, 3), name="pixels")
    tokens = Embedding(spec, "embedding")(pixels)
    for number in range(shape.depth):
        block = Block(spec, f"blocks.{number}")
        block.class_only = spec.pooling == "cls" and number == shape.depth - 1
        tokens = block(tokens)
    return keras.Model(pixels, Pooling(spec, "norm")(tokens), name="backbone")


class _Layer(keras.Layer):
    def __init__(self, spec: BackboneSpec, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.spec, self.shape = spec, Shape(**spec.shape)
        self.own = {
            weight: self.add_weight(size, "zeros", name=weight, autocast=False)
            for weight, size in self.shape.layers(spec.image_size)[name].items()
        }
        self.built = True

    def normalise(self, tokens: Tensor, prefix: str = "") -> Tensor:
        centred = tokens - ops.mean(tokens, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        scaled = centred * ops.rsqrt(variance + self.shape.epsilon)
        return scaled * self.own[f"{prefix}weight"] + self.own[f"{prefix}bias"]

    def project(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x, weight, bias = (ops.cast(each, self.compute_dtype) for each in (x, weight, bias))
        rows = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), ops.transpose(weight)) + bias
        return ops.reshape(rows, (-1, x.shape[1], weight.shape[0]))


class Embedding(_Layer):
    """From pixels to tokens: the class token, any registers, and then the patches."""

    def call(self, pixels: Tensor) -> Tensor:
        patch, side = self.shape.patch, self.spec.image_size // self.shape.patch
        scale, offset = (each.astype(np.float32) for each in pixel_scaling(self.spec))
        x = ops.reshape(ops.cast(pixels, "float32") * scale + offset, (-1, patch, side, patch * 3))
        x = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, side * side, patch * patch * 3))
        kernel = ops.transpose(self.own["patch_embed.proj.weight"], (0, 2, 3, 1))
        kernel = ops.reshape(kernel, (self.shape.width, -1))
        x = ops.cast(self.project(x, kernel, self.own["patch_embed.proj.bias"]), "float32")
        leading = [self.own[name] for name in ("cls_token", "reg_token") if name in self.own]
        x = ops.pad(x, ((0, 0), (1 + self.shape.registers, 0), (0, 0)))
        return x + ops.concatenate([*leading, self.own["pos_embed"]], axis=1)


class Block(_Layer):
    class_only = False
    """Whether to update only the class token, as nothing later reads the others."""

    def call(self, tokens: Tensor) -> Tensor:
        return self.update(tokens, self.normalise(tokens, "norm1."))

    def update(self, tokens: Tensor, normalised: Tensor) -> Tensor:
        if self.class_only:
            tokens = tokens[:, :1]
        tokens += self._output(self._attend(normalised), "attn.proj", "ls1.gamma")
        hidden = self.project(self.normalise(tokens, "norm2."), *self._dense("mlp.fc1"))
        return tokens + self._output(ops.gelu(hidden, approximate=False), "mlp.fc2", "ls2.gamma")

    def _attend(self, x: Tensor) -> Tensor:
        width, heads = self.shape.width, self.shape.heads
        weights, biases = (ops.split(each, 3) for each in self._dense("attn.qkv"))

        def by_head(source: Tensor, part: int, scale: float = 1.0) -> Tensor:
            projected = self.project(source, scale * weights[part], scale * biases[part])
            split = ops.reshape(projected, (-1, source.shape[1], heads, width // heads))
            return ops.transpose(split, (0, 2, 1, 3))

        query = by_head(x[:, :1] if self.class_only else x, 0, (width // heads) ** -0.5)
        attention = ops.softmax(ops.matmul(query, ops.transpose(by_head(x, 1), (0, 1, 3, 2))))
        mixed = ops.transpose(ops.matmul(attention, by_head(x, 2)), (0, 2, 1, 3))
        return ops.reshape(mixed, (-1, mixed.shape[1], width))

    def _dense(self, name: str) -> tuple[Tensor, Tensor]:
        return self.own[f"{name}.weight"].value, self.own[f"{name}.bias"].value

    def _output(self, x: Tensor, dense: str, layer_scale: str) -> Tensor:
        weight, bias = self._dense(dense)
        if self.shape.layer_scale:
            # Scaling the weights rather than the result costs an export nothing.
            scale = self.own[layer_scale].value
            weight, bias = weight * scale[:, None], bias * scale
        return ops.cast(self.project(x, weight, bias), "float32")


class Pooling(_Layer):
    def call(self, tokens: Tensor) -> Tensor:
        return self.pool(self.normalise(tokens))

    def pool(self, tokens: Tensor) -> Tensor:
        if self.spec.pooling == "cls":
            return tokens[:, 0]
        mean = ops.mean(tokens[:, 1 + self.shape.registers :], axis=1)
        return mean if self.spec.pooling == "mean" else ops.concatenate([tokens[:, 0], mean], -1)
