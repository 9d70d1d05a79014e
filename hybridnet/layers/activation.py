"""Layers that apply one function to each value."""

import math
from abc import abstractmethod
from collections.abc import Sequence

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.layers.base import GraphLayer, axis_of, register_layer
from hybridnet.primitives import elementwise
from hybridnet.primitives.elementwise import clamp, scale_shift
from hybridnet.primitives.movement import along, constant
from hybridnet.tensor import Shape


class _Activation(GraphLayer):
    @abstractmethod
    def apply(self, x: Value) -> Value: ...

    def forward(self, bottom: Sequence[Value]) -> Value:
        return self.apply(bottom[0])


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
class Clip(_Activation):
    """Clamps to the range from ``min`` to ``max``."""

    param_field = "clip_param"

    def apply(self, x: Value) -> Value:
        self.check(self.spec.HasField("clip_param"), "clip_param must be set.")
        return clamp(x, self.param.min, self.param.max)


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
        return scale_shift(x, elementwise.sigmoid(scale_shift(x, self.param.beta)))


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
    """Passes its bottom on in the TEST phase."""

    param_field = "dropout_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        ratio = self.param.dropout_ratio
        self.check(0 <= ratio < 1, f"dropout_ratio must be from 0 to below 1, not {ratio}.")
        if self.phase == schema.TRAIN and ratio:
            self.refusal = "Dropout runs only in the TEST phase."

    def apply(self, x: Value) -> Value:
        return x if self.param.scale_train else scale_shift(x, 1 - self.param.dropout_ratio)
