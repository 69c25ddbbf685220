"""The vision transformer in Keras. Weights have timm's names and PyTorch's order of axes.

The arithmetic is the published one, arranged for 16-bit floats and for the export:

- Scales are multiplied into the neighbouring weights, which an export does once and for all.
- The tokens that pass from block to block stay in float32, and every bias that can be is added
  there. A rounded bias shifts all tokens the same way, and is otherwise the largest error.
"""

import keras
import numpy as np
import tensorflow as tf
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

    def standardise(self, tokens: Tensor) -> Tensor:
        """LayerNorm without its scale and shift."""
        centred = tokens - ops.mean(tokens, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        return centred * ops.rsqrt(variance + self.shape.epsilon)

    def project(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        x, weight = (ops.cast(each, self.compute_dtype) for each in (x, weight))
        rows = tf.matmul(ops.reshape(x, (-1, x.shape[-1])), weight, transpose_b=True)
        if bias is not None:
            rows = tf.nn.bias_add(rows, ops.cast(bias, self.compute_dtype))
        return ops.reshape(rows, (-1, x.shape[1], weight.shape[0]))

    def weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self.own[f"{name}.weight"].value, self.own[f"{name}.bias"].value


class Embedding(_Layer):
    """From pixels to tokens: the class token, any registers, and then the patches."""

    def call(self, pixels: Tensor) -> Tensor:
        patch, side = self.shape.patch, self.spec.image_size // self.shape.patch
        scale, offset = (each.astype(np.float32) for each in pixel_scaling(self.spec))
        # Whole numbers up to 256 lose nothing in bfloat16.
        middle = np.rint(-offset / scale)
        x = ops.reshape(ops.cast(pixels, "float32") - middle, (-1, patch, side, patch * 3))
        x = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, side * side, patch * patch * 3))
        kernel, bias = self.weight_and_bias("patch_embed.proj")
        kernel = ops.transpose(kernel, (0, 2, 3, 1))
        bias = bias + ops.sum(kernel * (middle * scale + offset), axis=(1, 2, 3))
        x = self.project(x, ops.reshape(kernel * scale, (self.shape.width, -1)))
        x = ops.pad(ops.cast(x, "float32"), ((0, 0), (1 + self.shape.registers, 0), (0, 0)))
        leading = [self.own[name] for name in ("cls_token", "reg_token") if name in self.own]
        return x + ops.concatenate([*leading, self.own["pos_embed"] + bias], axis=1)


class Block(_Layer):
    class_only = False
    """Whether to update only the class token, as nothing later reads the others."""

    def call(self, tokens: Tensor) -> Tensor:
        return self.update(tokens, self.standardise(tokens))

    def update(self, tokens: Tensor, standardised: Tensor) -> Tensor:
        weights, biases = (tf.split(each, 3) for each in self._after_norm("norm1", "attn.qkv"))
        # The keys' bias cancels in the softmax, and the values' passes through it unchanged.
        mixed = self._attend(standardised, weights, query_bias=biases[0])
        weight, bias = self.weight_and_bias("attn.proj")
        bias = bias + tf.linalg.matvec(weight, biases[2])
        tokens = self._add(tokens[:, :1] if self.class_only else tokens, mixed, weight, bias, "ls1")
        hidden = self.project(self.standardise(tokens), *self._after_norm("norm2", "mlp.fc1"))
        hidden = ops.gelu(ops.cast(hidden, "float32"), approximate=False)
        return self._add(tokens, hidden, *self.weight_and_bias("mlp.fc2"), "ls2")

    def _attend(self, x: Tensor, weights: list[Tensor], query_bias: Tensor) -> Tensor:
        width, heads = self.shape.width, self.shape.heads

        def by_head(tokens: Tensor) -> Tensor:
            split = ops.reshape(tokens, (-1, tokens.shape[1], heads, width // heads))
            return ops.transpose(split, (0, 2, 1, 3))

        asking, scale = x[:, :1] if self.class_only else x, (width // heads) ** -0.5
        query = by_head(self.project(asking, scale * weights[0], scale * query_bias))
        key, value = (by_head(self.project(x, weight)) for weight in weights[1:])
        attention = tf.nn.softmax(tf.matmul(query, key, transpose_b=True))
        mixed = ops.transpose(tf.matmul(attention, value), (0, 2, 1, 3))
        return ops.reshape(mixed, (-1, mixed.shape[1], width))

    def _after_norm(self, norm: str, dense: str) -> tuple[Tensor, Tensor]:
        """A dense layer's weight and bias, with the LayerNorm's scale and shift taken in."""
        (scale, shift), (weight, bias) = self.weight_and_bias(norm), self.weight_and_bias(dense)
        return weight * scale, bias + tf.linalg.matvec(weight, shift)

    def _add(self, tokens: Tensor, x: Tensor, weight: Tensor, bias: Tensor, scaling: str) -> Tensor:
        """The tokens plus a dense layer of `x`, under any LayerScale."""
        if self.shape.layer_scale:
            scale = self.own[f"{scaling}.gamma"].value
            weight, bias = weight * scale[:, None], bias * scale
        return (tokens + bias) + ops.cast(self.project(x, weight), "float32")


class Pooling(_Layer):
    def call(self, tokens: Tensor) -> Tensor:
        return self.pool(self.standardise(tokens))

    def pool(self, standardised: Tensor) -> Tensor:
        tokens = standardised * self.own["weight"] + self.own["bias"]
        if self.spec.pooling == "cls":
            return tokens[:, 0]
        mean = ops.mean(tokens[:, 1 + self.shape.registers :], axis=1)
        return mean if self.spec.pooling == "mean" else ops.concatenate([tokens[:, 0], mean], -1)
