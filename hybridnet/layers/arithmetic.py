"""Layers that add, multiply and sum blobs."""

import functools
import math
from collections.abc import Sequence

from hybridnet.graph import Value
from hybridnet.layers.base import SOME, THREE, GraphLayer, axis_of, require_one_shape
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import absolute, maximum, scale_shift
from hybridnet.primitives.movement import along, reshape
from hybridnet.primitives.reduction import sum_over
from hybridnet.tensor import Shape


@register_layer("Eltwise")
class Eltwise(GraphLayer):
    """The weighted sum, product or maximum of blobs of one shape."""

    param_field = "eltwise_param"
    bottom_counts = SOME[1:]
    ignores_sizes = True

    def setup(self, bottom: Sequence[Shape]) -> None:
        given, param = len(self.param.coeff), self.param
        self.check(given in (0, len(bottom)), f"it has {given} coeff for {len(bottom)} bottoms.")
        self.check(not given or param.operation != param.PROD, "PROD takes no coeff.")

    def forward(self, bottom: Sequence[Value]) -> Value:
        require_one_shape(bottom)
        if self.param.operation == self.param.PROD:
            return functools.reduce(scale_shift, bottom)
        if self.param.operation == self.param.MAX:
            # As in Caffe, a tie goes to the second bottom, or else to the earlier one.
            return functools.reduce(
                lambda best, x: maximum(x, best), bottom[2:], maximum(*bottom[:2])
            )
        factors = self.param.coeff or [1] * len(bottom)
        total = scale_shift(bottom[0], factors[0])
        for x, factor in zip(bottom[1:], factors[1:], strict=True):
            total = scale_shift(x, factor, total)
        return total


@register_layer("Axpy")
class Axpy(GraphLayer):
    """``a * x + y``, with one ``a`` for each channel of each sample."""

    bottom_counts = THREE

    def forward(self, bottom: Sequence[Value]) -> Value:
        a, x, y = bottom
        require_one_shape([x, y])
        require(
            a.shape[:2] == x.shape[:2], f"{a.shape} is not one factor for each plane of {x.shape}."
        )
        return scale_shift(x, along(reshape(a, x.shape[:2]), x, 0), y)


class _Broadcasting(GraphLayer):
    """Combines the first bottom with a weight or a second bottom that spans some of its axes."""

    bottom_counts = range(1, 3)

    def setup(self, bottom: Sequence[Shape]) -> None:
        is_per_channel = (self.param.axis, self.param.num_axes) == (1, 1)
        self.ignores_sizes = is_per_channel and len(bottom) == 1

    def operand_shape(self, bottom: Sequence[Shape]) -> Shape:
        if len(bottom) == 2:
            return bottom[1]
        count = self.param.num_axes
        spanned = bottom[0][axis_of(bottom[0], self.param.axis) :] if count else ()
        self.check(-1 <= count <= len(spanned), f"num_axes {count} does not fit {bottom[0]}.")
        return spanned if count == -1 else spanned[:count]

    def operands(self, bottom: Sequence[Value]) -> list[Value]:
        x, *others = *bottom, *self.weights
        return [along(y, x, axis_of(x.shape, self.param.axis) if y.shape else 0) for y in others]


@register_layer("Scale")
class Scale(_Broadcasting):
    """Multiplies, and with ``bias_term`` then adds."""

    param_field = "scale_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        if len(bottom) == 1:
            self.add_weight(self.operand_shape(bottom), self.filler_or("filler", 1.0))
        if self.param.bias_term:
            self.add_weight(self.operand_shape(bottom), self.param.bias_filler)

    def forward(self, bottom: Sequence[Value]) -> Value:
        return scale_shift(bottom[0], *self.operands(bottom))


@register_layer("Bias")
class Bias(_Broadcasting):
    """Adds."""

    param_field = "bias_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        if len(bottom) == 1:
            self.add_weight(self.operand_shape(bottom), self.param.filler)

    def forward(self, bottom: Sequence[Value]) -> Value:
        return scale_shift(bottom[0], 1, *self.operands(bottom))


@register_layer("Reduction")
class Reduction(GraphLayer):
    """Sums over all the axes from ``axis`` on."""

    param_field = "reduction_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), param = bottom, self.param
        axis = axis_of(x.shape, param.axis)
        kept, count = x.shape[:axis], math.prod(x.shape[axis:])
        if param.operation == param.ASUM:
            x = absolute(x)
        elif param.operation == param.SUMSQ:
            x = scale_shift(x, x)
        total = reshape(sum_over(x, range(axis, len(x.shape))), kept)
        divisor = max(count, 1) if param.operation == param.MEAN else 1
        return scale_shift(total, param.coeff / divisor)
