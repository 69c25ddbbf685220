"""DenseNet's forward pass as training runs it: the Keras layers' arithmetic, in fewer operations.

- BatchNorm is TensorFlow's one fused kernel, where Keras 3 takes a dozen.
- A map's batch statistics are the same for every later layer of its dense block, so it is
  standardised once, and each layer applies only its own scale and shift.
- A transition pools before its 1 x 1 convolution, with which averaging commutes.
- A 1 x 1 convolution is a matrix product, whose gradient oneDNN finds sooner.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

EPSILON = 1.001e-5
"""Of every BatchNorm."""


class ForwardPass:
    """One batch through the weights of `model`, whose dense blocks have these `depths`."""

    def __init__(
        self, model: keras.Model, depths: Sequence[int], pixels: tf.Tensor, training: bool
    ) -> None:
        self._layers = {layer.name: layer for layer in model.layers}
        self._training = training
        self.maps: dict[str, tf.Tensor] = {}
        """The last map of each resolution, under the name of its BatchNorm."""
        self.moments: dict[str, list[tf.Tensor]] = {}
        """The batch's means and variances, [2, channels] in parts, where a BatchNorm used them."""
        x = self._stem(tf.cast(pixels, tf.float32))
        for stage, depth in enumerate(depths, start=2):
            end = f"pool{stage}" if stage <= len(depths) else ""
            closing = f"{end}_bn" if end else "bn"
            x = self.maps[closing] = self._dense_block(x, stage, depth, closing)
            if end:
                x = self._convolve(tf.nn.avg_pool2d(x, 2, 2, "VALID"), end)
        self.features = tf.reduce_mean(tf.cast(x, tf.float32), axis=(1, 2))

    def _stem(self, pixels: tf.Tensor) -> tf.Tensor:
        """Always in float32: these filters find faint edges by cancelling large values."""
        scaling, convolution = self._layers["standardise"], self._layers["conv1_conv"]
        # oneDNN takes no explicit padding, and TensorFlow's own kernels are far slower.
        x = _pad(pixels * scaling.scale + scaling.offset, 3)
        x = tf.nn.conv2d(x, convolution.kernel.value, 2, "VALID")
        x = self.maps["conv1_bn"] = self._activate(x, "conv1_bn")
        return tf.nn.max_pool2d(_pad(tf.cast(x, convolution.compute_dtype), 1), 3, 2, "VALID")

    def _dense_block(self, x: tf.Tensor, stage: int, depth: int, closing: str) -> tf.Tensor:
        shared: list[tf.Tensor] = []

        def stored(new: tf.Tensor) -> tf.Tensor:
            if not self._uses_batch(closing):
                return new
            new, moments = _normalise(new, tf.ones(new.shape[-1]), tf.zeros(new.shape[-1]))
            shared.append(moments)
            return new

        x = stored(x)
        for number in range(1, depth + 1):
            name = f"conv{stage}_block{number}"
            new = self._convolve(self._activate(x, f"{name}_0_bn", shared), f"{name}_1")
            new = self._convolve(self._activate(new, f"{name}_1_bn"), f"{name}_2")
            x = tf.concat([x, stored(new)], axis=3)
        return self._activate(x, closing, shared)

    def _activate(self, x: tf.Tensor, name: str, shared: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """BatchNorm and ReLU. `shared` holds the moments of a map that is standardised already."""
        norm, width = self._layers[name], x.shape[-1]
        scale, shift = norm.gamma.value, norm.beta.value
        if shared:
            self.moments[name] = list(shared)
            x = _rescale(x, scale, shift, tf.zeros(width), tf.ones(width) - EPSILON)
        elif self._uses_batch(name):
            x, moments = _normalise(x, scale, shift)
            self.moments[name] = [moments]
        else:
            x = _rescale(x, scale, shift, norm.moving_mean.value, norm.moving_variance.value)
        return tf.nn.relu(x)

    def _uses_batch(self, name: str) -> bool:
        return self._training and self._layers[name].trainable

    def _convolve(self, x: tf.Tensor, name: str) -> tf.Tensor:
        kernel = tf.cast(self._layers[f"{name}_conv"].kernel.value, x.dtype)
        side, _, fed, made = kernel.shape
        if side > 1:
            return tf.nn.conv2d(x, kernel, 1, "SAME")
        product = tf.matmul(tf.reshape(x, (-1, fed)), tf.reshape(kernel, (fed, made)))
        return tf.reshape(product, (-1, *x.shape[1:3], made))


def _pad(x: tf.Tensor, border: int) -> tf.Tensor:
    return tf.pad(x, ((0, 0), (border, border), (border, border), (0, 0)))


def _normalise(x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """BatchNorm by the batch's own statistics, and those statistics as [2, channels]."""
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=scale, offset=shift, mean=[], variance=[], epsilon=EPSILON, is_training=True
    )
    # The kernel reports the variance with Bessel's correction, which Keras does not make.
    count = tf.cast(tf.size(x) // x.shape[-1], tf.float32)
    return y, tf.stack([mean, variance * (count - 1) / count])


def _rescale(
    x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor
) -> tf.Tensor:
    return tf.raw_ops.FusedBatchNormV3(
        x=x,
        scale=scale,
        offset=shift,
        mean=mean,
        variance=variance,
        epsilon=EPSILON,
        is_training=False,
    )[0]
