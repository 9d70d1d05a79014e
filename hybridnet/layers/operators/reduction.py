"""Operators that combine the values along axes, or normalise by what that gives."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hybridnet.graph import Value
from hybridnet.layers.base import axis_of
from hybridnet.layers.operators.declaring import (
    Integers,
    Kind,
    axes_of,
    choice,
    integers,
    operator,
    with_rank,
)
from hybridnet.layers.operators.indexing import ranked
from hybridnet.layers.operators.layout import flatten
from hybridnet.layers.statistics import Moments, by_channel, inverse_deviation
from hybridnet.limits import check_table
from hybridnet.primitives import elementwise as ew
from hybridnet.primitives.declaring import require, resized
from hybridnet.primitives.elementwise import scale_shift, standardised, subtract
from hybridnet.primitives.indexing import Taps, gathered, resampled
from hybridnet.primitives.movement import channels_first, channels_last, repeat, reshape
from hybridnet.primitives.reduction import lrn, mean_over, softmax, sum_over

_Reducer = Callable[[Value, Sequence[int]], Value]  # The axes stay, with size 1.


def _extreme(x: Value, axes: Sequence[int], largest: bool = True) -> Value:
    for axis in axes:
        x = gathered(x, ranked(x, axis, 1, largest, last_wins=True), axis=axis)
    return x


def _log_of_summed_powers(x: Value, axes: Sequence[int]) -> Value:
    return ew.log(sum_over(ew.exp(x), axes))


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = _extreme(x, axes)
    return scale_shift(_log_of_summed_powers(subtract(x, peak), axes), 1, peak)


def _declare_reduction(name: str, reducer: _Reducer, kind: Kind = Kind.COMPUTES) -> None:
    @operator(f"Reduce{name}", kind=kind)
    def reduce(
        x: Value, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        every = () if noop_with_empty_axes else range(len(x.shape))
        chosen = axes_of(x.shape, integers(axes) or every)
        require(all(x.shape[axis] for axis in chosen), f"{x.shape} has no values to reduce.")
        y = reducer(x, chosen)
        return y if keepdims else reshape(y, [n for i, n in enumerate(x.shape) if i not in chosen])


_declare_reduction("Sum", sum_over)
_declare_reduction("Mean", mean_over)
_declare_reduction("Max", _extreme, Kind.SELECTS)
_declare_reduction("Min", lambda x, axes: _extreme(x, axes, largest=False), Kind.SELECTS)
_declare_reduction("SumSquare", lambda x, axes: sum_over(scale_shift(x, x), axes))
_declare_reduction("L1", lambda x, axes: sum_over(ew.absolute(x), axes))
_declare_reduction("L2", lambda x, axes: ew.power(sum_over(scale_shift(x, x), axes), exponent=0.5))
_declare_reduction("LogSumExp", _log_sum_exp)


def _declare_shares(name: str, function: Callable[[Value, int], Value]) -> None:
    @operator(name)
    def shares(x: Value, *, axis: int | None = None, opset: int) -> Value:
        if opset >= 13:
            return function(x, axis_of(x.shape, -1 if axis is None else axis))
        axis = axis_of(x.shape, 1 if axis is None else axis)  # With all the axes after it.
        if math.prod(x.shape[axis:]) == x.shape[axis]:
            return function(x, axis)
        return reshape(function(flatten(x, axis=axis), 1), x.shape)


def _log_softmax(x: Value, axis: int) -> Value:
    lowered = subtract(x, _extreme(x, [axis]))
    return subtract(lowered, _log_of_summed_powers(lowered, [axis]))


_declare_shares("Softmax", lambda x, axis: softmax(x, axis=axis))
_declare_shares("LogSoftmax", _log_softmax)


@operator("LRN")
def local_response(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size % 2 and len(x.shape) == 4:
        y = lrn(channels_last(x), window=size, alpha=alpha / size, beta=beta, k=bias)
        return channels_first(y)
    require(size > 0, f"its size must be 1 or more, not {size}.")
    check_table(max(x.shape[1], 1) * size, "windows")
    places = np.arange(x.shape[1])[:, None] + np.arange(size) - (size - 1) // 2
    inside = (places >= 0) & (places < x.shape[1])
    sums = resampled(scale_shift(x, x), axis=1, taps=Taps(x.shape[1], places * inside, inside))
    return scale_shift(x, ew.power(scale_shift(sums, alpha / size, bias), exponent=-beta))


@operator("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    """It always uses the stored statistics, so ``momentum`` has nothing to do."""
    choice("training_mode", training_mode, 0)
    choice("spatial", spatial, 1)
    scale = scale_shift(scale, inverse_deviation(variance, epsilon))
    return _per_channel(x, scale, subtract(bias, scale_shift(mean, scale)))


def _per_channel(x: Value, scale: Value, bias: Value) -> Value:
    return scale_shift(x, by_channel(scale, x), by_channel(bias, x))


def _standardised(x: Value, first_axis: int, epsilon: float) -> list[Value]:
    mean, variance = Moments.of(x, range(first_axis, len(x.shape)))
    inverse = inverse_deviation(variance, epsilon)
    return [standardised(x, mean, inverse), mean, inverse]


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    choice("stash_type", stash_type, 1)
    y, *statistics = _standardised(x, axis_of(x.shape, axis), epsilon)
    rank = len(x.shape)
    return [
        scale_shift(y, with_rank(scale, rank), with_rank(bias, rank) if bias else 0),
        *statistics,
    ]


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _per_channel(_standardised(x, 2, epsilon)[0], scale, bias)


@operator("GroupNormalization")
def group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Value:
    choice("stash_type", stash_type, 1)
    members = x.shape[1] // num_groups
    y = _standardised(reshape(x, resized(x.shape, 1, num_groups, members)), 2, epsilon)[0]
    if opset < 21:  # It had a scale and a bias for each group.
        scale, bias = repeat(scale, 0, members), repeat(bias, 0, members)
    return _per_channel(reshape(y, x.shape), scale, bias)
