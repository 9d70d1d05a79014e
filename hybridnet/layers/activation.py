"""Layers that apply one function to each value."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.layers.base import Diffs, Gradients, GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives import elementwise
from hybridnet.primitives.elementwise import clamp, is_above, scale_shift, where_between
from hybridnet.primitives.movement import along, constant
from hybridnet.tensor import Shape


class _Activation(GraphLayer):
    ignores_sizes = True

    @abstractmethod
    def apply(self, x: Value) -> Value: ...

    def forward(self, bottom: Sequence[Value]) -> Value:
        return self.apply(bottom[0])


class _WithOwnGradient(_Activation):
    """For a function whose gradient differs from that of its ops at a kink, or is much cheaper."""

    @abstractmethod
    def gradient(self, x: Value, y: Value, dy: Value) -> Value: ...

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        return {bottom[0]: self.gradient(bottom[0], top[0], diffs[0])} if diffs[0] else {}


@register_layer("ReLU")
class ReLU(_Activation):
    """``x`` above zero, ``negative_slope * x`` below."""

    param_field = "relu_param"

    def apply(self, x: Value) -> Value:
        if slope := self.param.negative_slope:
            return elementwise.prelu(x, constant(slope, len(x.shape)))
        return clamp(x, 0)


@register_layer("PReLU")
class PReLU(_Activation):
    """A ReLU whose slopes are learned."""

    param_field = "prelu_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        channels = bottom[0][axis_of(bottom[0], 1)]
        shape = () if self.param.channel_shared else (channels,)
        self.add_weight(shape, self.filler_or("filler", 0.25))

    def apply(self, x: Value) -> Value:
        return elementwise.prelu(x, along(self.weights[0], x, 1))


@register_layer("ReLU6")
class ReLU6(_Activation):
    """Clamps to the range from 0 to 6."""

    def apply(self, x: Value) -> Value:
        return clamp(x, 0, 6)


@register_layer("Clip")
class Clip(_WithOwnGradient):
    """Clamps to the range from ``min`` to ``max``."""

    param_field = "clip_param"

    def apply(self, x: Value) -> Value:
        self.check(self.spec.HasField("clip_param"), "clip_param must be set.")
        self.check(self.param.min <= self.param.max, "its min is above its max.")
        return clamp(x, self.param.min, self.param.max)

    def gradient(self, x: Value, y: Value, dy: Value) -> Value:
        """It passes at the bounds too."""
        low, high = np.float32(self.param.min), np.float32(self.param.max)
        # Kernels take a denormal for zero.
        below, above = (max(np.spacing(abs(n)), np.finfo(n).tiny) for n in (low, high))
        return where_between(
            x, dy, float(np.fmin(low - below, low)), float(np.fmax(high + above, high))
        )


def elu(x: Value, alpha: float) -> Value:
    below = scale_shift(elementwise.exp(clamp(x, high=0)), alpha, -alpha)
    return scale_shift(below, 1, clamp(x, 0))


@register_layer("ELU")
class ELU(_WithOwnGradient):
    """``x`` above zero, ``alpha * (exp(x) - 1)`` below."""

    param_field = "elu_param"

    def apply(self, x: Value) -> Value:
        return elu(x, self.param.alpha)

    def gradient(self, x: Value, y: Value, dy: Value) -> Value:
        alpha = self.param.alpha
        return where_between(y if alpha >= 0 else x, dy, low=0, leak=scale_shift(y, 1, alpha))


@register_layer("BNLL")
class BNLL(_Activation):
    """``log(1 + exp(x))``"""

    def apply(self, x: Value) -> Value:
        return elementwise.softplus(x)


@register_layer("Mish")
class Mish(_Activation):
    """``x * tanh(log(1 + exp(x)))``"""

    def apply(self, x: Value) -> Value:
        return scale_shift(x, elementwise.tanh(elementwise.softplus(x)))


@register_layer("Threshold")
class Threshold(_Activation):
    """1 above ``threshold``, and otherwise 0."""

    param_field = "threshold_param"

    def apply(self, x: Value) -> Value:
        return is_above(x, self.param.threshold)


@register_layer("Sigmoid")
class Sigmoid(_Activation):
    """``1 / (1 + exp(-x))``"""

    def apply(self, x: Value) -> Value:
        return elementwise.sigmoid(x)


@register_layer("Swish")
class Swish(_Activation):
    """``x * sigmoid(beta * x)``"""

    param_field = "swish_param"

    def apply(self, x: Value) -> Value:
        if (beta := self.param.beta) == 1:
            return elementwise.swish(x)
        return scale_shift(x, elementwise.sigmoid(scale_shift(x, beta)))


@register_layer("TanH")
class TanH(_Activation):
    """The hyperbolic tangent."""

    def apply(self, x: Value) -> Value:
        return elementwise.tanh(x)


@register_layer("AbsVal")
class AbsVal(_Activation):
    """The absolute value."""

    def apply(self, x: Value) -> Value:
        return elementwise.absolute(x)


@register_layer("Power")
class Power(_Activation):
    """``(scale * x + shift) ** power``"""

    param_field = "power_param"

    def apply(self, x: Value) -> Value:
        x = scale_shift(x, self.param.scale, self.param.shift)
        return x if self.param.power == 1 else elementwise.power(x, exponent=self.param.power)


class _WithBase(_Activation):
    @property
    def log_of_base(self) -> float:
        base = self.param.base
        self.check(base == -1 or 0 < base != 1, f"base must be above 0 and not 1, not {base}.")
        return 1.0 if base == -1 else math.log(base)


@register_layer("Exp")
class Exp(_WithBase):
    """``base ** (scale * x + shift)``"""

    param_field = "exp_param"

    def apply(self, x: Value) -> Value:
        factor = self.log_of_base
        return elementwise.exp(scale_shift(x, factor * self.param.scale, factor * self.param.shift))


@register_layer("Log")
class Log(_WithBase):
    """The logarithm, to ``base``, of ``scale * x + shift``."""

    param_field = "log_param"

    def apply(self, x: Value) -> Value:
        natural = elementwise.log(scale_shift(x, self.param.scale, self.param.shift))
        return scale_shift(natural, 1 / self.log_of_base)


@register_layer("Dropout")
class Dropout(_Activation):
    """In the TRAIN phase, zeroes a random share of the values and scales the rest up."""

    param_field = "dropout_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        ratio = self.param.dropout_ratio
        self.check(0 <= ratio < 1, f"dropout_ratio must be from 0 to below 1, not {ratio}.")

    def apply(self, x: Value) -> Value:
        ratio, scales_in_training = self.param.dropout_ratio, self.param.scale_train
        if self.phase == schema.TEST or not ratio:
            return x if scales_in_training else scale_shift(x, 1 - ratio)
        scale = 1 / (1 - ratio) if scales_in_training else 1
        return scale_shift(x, where_between(self.noise(x.shape), scale, low=ratio))
