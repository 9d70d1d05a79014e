"""Gradients of the ops that combine values: sums, softmax, normalisation and pooling."""

from typing import Any

from hybridnet.gradients.reverse import Rule, gradient_of, no_gradient, rules
from hybridnet.graph import Op, Value
from hybridnet.primitives import pooling, reduction, regions
from hybridnet.primitives.elementwise import divide, power, scale_shift
from hybridnet.primitives.movement import broadcast
from hybridnet.primitives.reduction import window_sum

_RULES: dict[Op, Rule] = {
    reduction.top_k: no_gradient,
    pooling.pool_positions: no_gradient,
    reduction.reduce_sum: lambda dy, y, x, *absent, axes: [broadcast(dy, x.shape)],
    window_sum: lambda dy, y, x, window: [window_sum(dy, window=window)],
    reduction.softmax: lambda dy, y, x, axis: [
        reduction.softmax_gradient(dy, y, axis=axis) if x.shape[axis] > 1 else None
    ],
}
rules.update(_RULES)


@gradient_of(reduction.lrn)
def _lrn(
    dy: Value, _: Value, x: Value, *, window: int, alpha: float, beta: float, k: float
) -> list[Value]:
    energy = scale_shift(window_sum(scale_shift(x, x), window=window), alpha, k)
    direct = scale_shift(dy, power(energy, exponent=-beta))
    through_neighbours = window_sum(divide(scale_shift(direct, x), energy), window=window)
    return [scale_shift(scale_shift(through_neighbours, -2 * alpha * beta), x, direct)]


@gradient_of(pooling.pool)
def _pool(dy: Value, _: Value, x: Value, *, average: bool, **window: Any) -> list[Value]:
    positions = None if average else pooling.pool_positions(x, **window)
    return [pooling.pool_gradient(dy, positions, shape=x.shape, **window)]


@gradient_of(regions.roi_pool)
def _roi_pool(dy: Value, _: Value, x: Value, boxes: Value, **grid: Any) -> list[Value]:
    compared = None if grid["position_sensitive"] else x
    return [regions.roi_pool_gradient(dy, boxes, compared, shape=x.shape, **grid)]
