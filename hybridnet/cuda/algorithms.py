"""Choosing how to compute each convolution, from its shapes and the precision alone."""

from hybridnet.cuda.convolution import depthwise, gemv
from hybridnet.cuda.elementwise import rounded_to_tf32
from hybridnet.cuda.implicit_gemm import implicit_gemm
from hybridnet.cuda.reduction import separate_lrn
from hybridnet.graph import Value
from hybridnet.plan.backend import Target
from hybridnet.plan.lowering import computed_by, linear_as_conv
from hybridnet.primitives.convolution import conv, linear
from hybridnet.primitives.movement import copied, pad, permute, reshape, sliced
from hybridnet.primitives.reduction import lrn

_FEW_OUTPUTS = 8  # In a group. Any more, and a tile that is mostly empty is still faster.
_FEW_PIXELS = 4


def select(value: Value, target: Target) -> Value:
    if value.op is linear:
        return linear_as_conv(value, lambda pointwise: select(pointwise, target))
    if value.op is conv:
        return _select_conv(value, target.precision)
    if value.op is lrn:
        return separate_lrn(*value.operands, **value.attributes, shape=value.shape)
    return value


def _select_conv(value: Value, precision: str) -> Value:
    (x, weights), groups = value.operands[:2], value.attributes["groups"]
    outputs, _, *kernel = weights.shape
    if groups > 1 and outputs // groups <= _FEW_OUTPUTS:
        return computed_by(depthwise, value, x, permute(weights, (2, 3, 1, 0)))
    x, weights = _in_fours(x, groups), _in_fours(permute(weights, (0, 2, 3, 1)), 1)
    is_dense = kernel == [1, 1] and groups == 1 and x.shape[:3] == value.shape[:3]
    if is_dense and not any(value.attributes["pad"]) and value.size <= _FEW_PIXELS * outputs:
        return computed_by(gemv, value, x, weights)
    if precision == "tf32":
        weights = rounded_to_tf32(weights, shape=weights.shape)
    return computed_by(implicit_gemm, value, x, weights, precision=precision)


def _in_fours(x: Value, groups: int) -> Value:
    """Make each group's channels start on a multiple of 16 bytes."""
    *pixels, channels = x.shape
    if missing := -(channels // groups) % 4:
        by_group = pad(reshape(x, (*pixels, groups, channels // groups)), {4: (0, missing)})
        return reshape(by_group, (*pixels, channels + groups * missing))
    source = x
    while source.op is not None and source.op.view and source.op is not sliced:
        source = source.operands[0]
    return copied(x) if source.op is sliced else x  # A slice may start anywhere.
