"""Operators that rearrange values and change none."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.base import axis_of
from hybridnet.layers.operators.declaring import (
    Integers,
    Kind,
    axes_of,
    choice,
    integers,
    number,
    operator,
    with_rank,
)
from hybridnet.layers.operators.indexing import picked
from hybridnet.limits import check_table
from hybridnet.primitives import movement
from hybridnet.primitives.declaring import require, resized
from hybridnet.primitives.movement import broadcast, constant, flipped, permute, take
from hybridnet.rounding import ceil_div
from hybridnet.tensor import check_shape


@operator("Identity", kind=Kind.MOVES)
def identity(x: Value) -> Value:
    return x


@operator("Dropout")
def dropout(
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Array | None = None,
    *,
    seed: int = 0,
) -> list[Value]:
    """Outside training nothing is dropped, whatever the ratio and the seed."""
    choice("training_mode", bool(training_mode), False)
    return [x, broadcast(constant(1, len(x.shape)), x.shape)]


@operator("Reshape", kind=Kind.MOVES)
def reshape(x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    sizes = [n if n or allowzero else x.shape[i] for i, n in enumerate(integers(shape))]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) and x.size % rest == 0:
        sizes[sizes.index(-1)] = x.size // rest
    return movement.reshape(x, sizes)


@operator("Flatten", kind=Kind.MOVES)
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(abs(axis) <= len(x.shape), f"a blob of shape {x.shape} has no axis {axis}.")
    return movement.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", kind=Kind.MOVES)
def squeeze(x: Value, axes: Integers | None = None) -> Value:
    dropped = axes_of(x.shape, integers(axes, (i for i, n in enumerate(x.shape) if n == 1)))
    return movement.reshape(x, [n for i, n in enumerate(x.shape) if i not in dropped])


@operator("Unsqueeze", kind=Kind.MOVES)
def unsqueeze(x: Value, axes: Integers) -> Value:
    shape = list(x.shape)
    for axis in sorted(axes_of((*shape, *[1] * np.size(axes)), integers(axes))):
        shape.insert(axis, 1)
    return movement.reshape(x, shape)


@operator("Transpose", kind=Kind.MOVES)
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return permute(x, integers(perm, reversed(range(len(x.shape)))))


@operator("Concat", kind=Kind.MOVES)
def concat(*parts: Value, axis: int) -> Value:
    axis = axis_of(parts[0].shape, axis)
    return movement.concat([x for x in parts if x.shape[axis]] or parts, axis)


@operator("Split", kind=Kind.MOVES)
def split(
    x: Value, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Value]:
    length = x.shape[axis := axis_of(x.shape, axis)]
    share = ceil_div(length, outputs)
    sizes = integers(split, [share] * (outputs - 1) + [length - share * (outputs - 1)])
    fit = (
        sum(sizes) == length
        and min(sizes) >= 0
        and {len(sizes), num_outputs or outputs} == {outputs}
    )
    require(fit, f"axis {axis} of {x.shape} does not split into {outputs} parts of {sizes}.")
    edges = itertools.accumulate(sizes, initial=0)
    return [take(x, {axis: range(*ends)}) for ends in itertools.pairwise(edges)]


@operator("Slice", kind=Kind.MOVES)
def strided_slice(
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Array | None = None,
) -> Value:
    chosen = axes_of(x.shape, integers(axes, range(len(starts))))
    bounds = integers(starts), integers(ends), integers(steps, [1] * len(chosen))
    for axis, start, end, step in zip(chosen, *bounds, strict=True):
        # Python would give nothing for a backward slice that starts before the first value.
        kept = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        up = kept if step > 0 else kept[::-1]
        rising = range(up[0], up[-1] + 1, up.step if up[1:] else 1) if up else range(0)
        x = take(x, {axis: rising})
        x = flipped(x, axes=(axis,)) if step < 0 and kept[1:] else x
    return x


@operator("Expand", kind=Kind.MOVES)
def expand(x: Value, shape: Array) -> Value:
    full = np.broadcast_shapes(x.shape, check_shape(integers(shape)))
    return broadcast(with_rank(x, len(full)), full)


@operator("Tile", kind=Kind.MOVES)
def tile(x: Value, repeats: Array) -> Value:
    for axis, times in zip(range(len(x.shape)), integers(repeats), strict=True):
        x = movement.tile(x, axis, times)
    return x


@operator("Pad", kind=Kind.SELECTS)
def pad(
    x: Value,
    pads: Integers,
    constant_value: Value | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Value:
    """A negative pad crops."""
    choice("mode", mode, "constant", "reflect", "edge", "wrap")
    chosen, sizes = axes_of(x.shape, integers(axes, range(len(x.shape)))), integers(pads)
    margins = {}
    for axis, before, after in zip(chosen, sizes[: len(chosen)], sizes[len(chosen) :], strict=True):
        kept = range(max(-before, 0), x.shape[axis] + min(after, 0))
        require(kept.start <= kept.stop, f"the pads {sizes} crop more than {x.shape} has.")
        x, margins[axis] = take(x, {axis: kept}), (max(before, 0), max(after, 0))
    filling = with_rank(constant_value or constant(value), len(x.shape))
    if mode == "constant" and number(filling) == 0:
        return movement.pad(x, margins)
    for axis, margin in margins.items():
        if mode == "constant":
            first, last = (broadcast(filling, resized(x.shape, axis, n)) for n in margin)
            x = concat(first, x, last, axis=axis)
        elif any(margin):
            check_table(x.shape[axis] + sum(margin), "pads")
            x = picked(x, axis, np.pad(np.arange(x.shape[axis]), margin, mode))  # type: ignore[call-overload]
    return x


@operator("DepthToSpace", kind=Kind.MOVES)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    choice("mode", mode, "DCR", "CRD")
    (batch, channels, height, width), side = x.shape, blocksize
    channels //= side * side
    if mode == "DCR":
        x = movement.reshape(x, (batch, side, side, channels, height, width))
    else:
        x = movement.reshape(x, (batch, channels, side, side, height, width))
        x = permute(x, (0, 2, 3, 1, 4, 5))
    x = permute(x, (0, 4, 1, 5, 2, 3))
    return movement.channels_first(
        movement.reshape(x, (batch, height * side, width * side, channels))
    )


@operator("SpaceToDepth", kind=Kind.MOVES)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    choice("mode", mode, "DCR", "CRD")
    (batch, channels, *size), side = x.shape, blocksize
    height, width = (n // side for n in size)
    x = movement.reshape(movement.channels_last(x), (batch, height, side, width, side, channels))
    x = permute(x, (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return movement.channels_first(
        movement.reshape(x, (batch, height, width, side * side * channels))
    )
