"""Gradients of the ops that move values: each one's adjoint."""

import itertools
from typing import Any

from hybridnet.gradients.reverse import Rule, gradient_of, no_gradient, rules
from hybridnet.graph import Op, Value
from hybridnet.primitives import indexing, patches
from hybridnet.primitives import movement as mv
from hybridnet.primitives.movement import Margins, Ranges, reshape, take
from hybridnet.primitives.reduction import sum_to
from hybridnet.primitives.sequence import copy_sequence
from hybridnet.tensor import Shape

_RULES: dict[Op, Rule] = {
    mv.literal: no_gradient,
    mv.copied: lambda dy, y, x: [dy],
    mv.reshaped: lambda dy, y, x, shape: [reshape(dy, x.shape)],
    mv.permuted: lambda dy, y, x, order: [mv.unpermute(dy, order)],
    mv.sliced: lambda dy, y, x, ranges: [mv.spread(dy, ranges, x.shape)],
    mv.flipped: lambda dy, y, x, axes: [mv.flipped(dy, axes=axes)],
    mv.stretched: lambda dy, y, x, shape: [sum_to(dy, x.shape)],
    indexing.gathered: lambda dy, y, x, indices, axis: [
        indexing.scattered(dy, indices, axis=axis, size=x.shape[axis], adds=True)
    ],
    # As in SegNet, a value that a later one replaced still gets a gradient.
    indexing.scattered: lambda dy, y, x, indices, axis, **_: [
        indexing.gathered(dy, indices, axis=axis)
    ],
    indexing.resampled: lambda dy, y, x, axis, taps: [
        indexing.resampled(dy, axis=axis, taps=taps.transposed())
    ],
    patches.from_columns: lambda dy, y, x, shape, window: [patches.to_columns(dy, window=window)],
}
rules.update(_RULES)


@gradient_of(mv.padded)
def _padded(dy: Value, _: Value, x: Value, *, margins: Margins) -> list[Value]:
    return [take(dy, {i: range(ends[0], ends[0] + x.shape[i]) for i, ends in enumerate(margins)})]


@gradient_of(mv.joined)
def _joined(dy: Value, _: Value, *parts: Value, axis: int) -> list[Value]:
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [take(dy, {axis: range(*ends)}) for ends in itertools.pairwise(edges)]


@gradient_of(patches.windows)
def _windows(dy: Value, _: Value, x: Value, *, window: patches.Window) -> list[Value]:
    window = window._replace(pad=(0, 0))
    columns = reshape(dy, window.columns(x.shape))
    return [patches.from_columns(columns, shape=x.shape, window=window)]


@gradient_of(copy_sequence)
def _copy_sequence(
    dy: Value,
    _: Value,
    source: Value | None,
    __: Any,
    *,
    taken: Ranges,
    placed: Ranges,
    shape: Shape,
) -> list[Value | None]:
    window = dy
    if dy.op is copy_sequence and dy.operands[1] and _are_apart(placed, dy.attributes["placed"]):
        window = dy.operands[1]  # A later copy took nothing from this one.
    return [
        source and copy_sequence(window, None, taken=placed, placed=taken, shape=source.shape),
        copy_sequence(None, dy, taken=placed, placed=placed, shape=shape),
    ]


def _are_apart(first: Ranges, second: Ranges) -> bool:
    return any(a.stop <= b.start or b.stop <= a.start for a, b in zip(first, second, strict=True))
