"""Keeping values in the order in which they were computed, for as long as possible.

Layers permute to channels-last and back round each convolution. Moving each permutation on until it
meets its inverse is what keeps the activations channels-last in between.
"""

import math
from collections.abc import Iterator, Sequence

from hybridnet.graph import Graph, IsPrivate, Value
from hybridnet.primitives.movement import (
    channels_first,
    padded,
    permute,
    permuted,
    reshape,
    reshaped,
    sliced,
    unpermute,
)
from hybridnet.primitives.pooling import pool_gradient
from hybridnet.tensor import Shape

_CHANNELS_LAST = [0, 2, 3, 1]


def final_permutations(values: Sequence[Value]) -> list[Sequence[int]]:
    """Return the permutation that a plan would apply to each value only in order to store it."""
    return [
        x.attributes["order"] if x.op is permuted else range(len(x.shape))
        for x in Graph(values).rewritten(sink_permutation).outputs
    ]


def sink_permutation(value: Value, _: object) -> Value:
    assert value.op is not None
    if value.op is permuted:
        return permute(value.operands[0], value.attributes["order"])
    if value.op is reshaped:
        return _past_reshape(value.operands[0], value.shape)
    if not (value.op.elementwise or value.op.along_axis or value.op in (sliced, padded)):
        return value
    variables = [x for x in value.inputs if not x.is_constant]
    moved = max((x for x in variables if x.op is permuted), key=lambda x: x.size, default=None)
    if moved is None or any(x.size > 4 * moved.size for x in variables):
        return value
    order, changes = moved.attributes["order"], {}
    for name, old in value.attributes.items():
        if name in ("ranges", "margins"):
            changes[name] = tuple(old[order.index(axis)] for axis in range(len(order)))
        elif name in ("axis", "axes"):
            changes[name] = order[old] if name == "axis" else tuple(sorted(order[i] for i in old))
    operands = [x and stored_in(x, order) for x in value.operands]
    return permute(value.replace(*operands, **changes), order)


def is_spread_out(x: Value, steps: int = 2) -> bool:
    """Whether it is made from smaller operands, as noise is. Then any order is as good."""
    is_elementwise = steps > 0 and x.op is not None and x.op.elementwise
    return is_elementwise and all(y.size < x.size or is_spread_out(y, steps - 1) for y in x.inputs)


def stored_in(x: Value, order: Sequence[int]) -> Value:
    """Return what that permutation would turn into x."""
    if is_spread_out(x):
        return x.replace(*(y and stored_in(y, order) for y in x.operands))
    return unpermute(x, order)


def unpool_in_planes(value: Value, is_private: IsPrivate) -> Value:
    """Between blobs in Caffe's layout, max pooling's gradient can take each plane as an image."""
    dx = value.operands[0] if value.op is permuted else value
    if dx is value or dx.op is not pool_gradient or not is_private(dx):
        return value
    dy, positions = dx.operands
    if positions is None or dy.op is not permuted or value is not channels_first(dx):
        return value

    def as_planes(shape: Shape) -> Shape:
        return (shape[0] * shape[3], *shape[1:3], 1)

    planes = (reshape(channels_first(x), as_planes(x.shape)) for x in (dy, positions))
    return reshape(dx.replace(*planes, shape=as_planes(dx.shape)), value.shape)


def _past_reshape(x: Value, shape: Shape) -> Value:
    """Reshape in the stored order, if that takes no copy or gives a channels-last image."""
    if x.op is not permuted or x.size <= 1:
        return reshape(x, shape)
    places = x.attributes["order"]

    def spanning(axes: Sequence[int]) -> list[int]:
        return [places[axis] for axis in axes if x.shape[axis] > 1]

    groups = sorted(
        _regroupings(x.shape, shape), key=lambda g: min(spanning(g[0]) or [places[g[0][0]]])
    )
    old, new = ([axis for group in side for axis in group] for side in zip(*groups, strict=True))
    if spanning(old) != sorted(spanning(old)) and new != _CHANNELS_LAST:
        return reshape(x, shape)
    return unpermute(reshape(permute(x, old), [shape[axis] for axis in new]), new)


def _regroupings(old: Shape, new: Shape) -> Iterator[tuple[range, range]]:
    """Yield each shortest run of old axes that becomes a run of new ones."""
    i = j = 0
    while i < len(old):
        a, b = i + 1, j + 1
        while (difference := math.prod(old[i:a]) - math.prod(new[j:b])) != 0:
            a, b = (a + 1, b) if difference < 0 else (a, b + 1)
        if a == len(old) or b == len(new):  # Only sizes of 1 are left.
            a, b = len(old), len(new)
        yield range(i, a), range(j, b)
        i, j = a, b
