"""Strided copies: transposes, slices, padding and concatenation all come down to these."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.language import (
    THREADS,
    ZERO,
    ZEROS,
    Divisor,
    Kernel,
    Operands,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    specialised,
    store4,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.walk import Axis, axes_of, from_lowest, load_run, locate, run_width
from hybridnet.plan.lowering import merged_axes, padding_copies
from hybridnet.plan.views import Call, View
from hybridnet.primitives import movement
from hybridnet.primitives.sequence import copy_sequence
from hybridnet.rounding import ceil_div

_SIDE = 32
_PITCH = _SIDE + 1  # So that a column lies in 32 different banks.
_SQUARE = _SIDE * _PITCH


class Copy(NamedTuple):
    total: int
    axes: tuple[Axis, ...]
    has_source: bool
    origin: int


@device_function
def copy_value(operands: Operands, p: Copy, index: int) -> None:
    target, source, _, _ = locate(p.axes, index)
    operands[0][target] = operands[1][int32(p.origin + source)] if p.has_source else ZERO


@device_function
def copy_four(operands: Operands, p: Copy, index: int) -> None:
    (target, source, _, _), is_run = locate(p.axes, int32(4 * index)), p.axes[0].strides[1] != 0
    values = load_run(operands[1], int32(p.origin + source), is_run) if p.has_source else ZEROS
    store4(operands[0], target, values)


class Transpose(NamedTuple):
    """The output is contiguous along the columns, and the source along the rows."""

    rows: int
    columns: int
    out_pitch: int
    source_pitch: int
    squares_across: Divisor
    squares_down: Divisor
    outer_axes: tuple[Axis, ...]


@specialised
def transpose() -> Kernel:
    """Turn one square a block, in shared memory, so that reads and writes are both coalesced."""

    def turn_square(operands: Operands, p: Transpose) -> None:
        square = cuda.shared.array(_SQUARE, float32)
        rest, across = divide(cuda.blockIdx.x, p.squares_across)
        outer, down = divide(rest, p.squares_down)
        target, source, _, _ = locate(p.outer_axes, outer)
        lane, top, left = cuda.threadIdx.x % _SIDE, down * _SIDE, across * _SIDE
        for line in range(cuda.threadIdx.x // _SIDE, _SIDE, THREADS // _SIDE):
            if top + lane < p.rows and left + line < p.columns:
                at = int32(source + (left + line) * p.source_pitch + top + lane)
                square[line * _PITCH + lane] = operands[1][at]
        cuda.syncthreads()
        for line in range(cuda.threadIdx.x // _SIDE, _SIDE, THREADS // _SIDE):
            if top + line < p.rows and left + lane < p.columns:
                at = int32(target + (top + line) * p.out_pitch + left + lane)
                operands[0][at] = square[lane * _PITCH + line]

    return turn_square


def _copy(out: View, source: View | None, setting: Setting) -> Iterator[Launch]:
    if not (total := out.size):
        return
    axes = merged_axes(out, [source])
    lowest, origin = from_lowest(source) if source else (None, 0)
    turned = next((i for i, (_, steps) in enumerate(axes) if steps[1] == 1), 0)
    if turned and not origin and axes[0][1][0] == 1 and min(axes[0][0], axes[turned][0]) >= 8:
        (rows, (out_pitch, _)), (columns, (_, source_pitch)) = axes.pop(turned), axes.pop(0)
        squares = ceil_div(columns, _SIDE), ceil_div(rows, _SIDE)
        across, down = map(Divisor.of, squares)
        sizes = Transpose(rows, columns, out_pitch, source_pitch, across, down, axes_of(axes))
        yield Launch(
            transpose(), total // (rows * columns) * math.prod(squares), [out, source], sizes
        )
    else:
        width = run_width(axes, [out, source])
        walk = Copy(total // width, axes_of(axes), source is not None, origin)
        yield setting.for_each(copy_four if width == 4 else copy_value, [out, lowest], walk)


@kernel(movement.copied)
def _copied(call: Call, setting: Setting) -> Iterator[Launch]:
    return _copy(call.out, call.operands[0], setting)


@kernel(movement.padded)
def _padded(call: Call, setting: Setting) -> Iterator[Launch]:
    for out, source in padding_copies(call):
        yield from _copy(out, source, setting)


class Splice(NamedTuple):
    total: int
    steps: Divisor
    values: Divisor
    starts: tuple[int, ...]  # Of the window in the output, as are its sizes.
    sizes: tuple[int, ...]
    source_strides: tuple[int, ...]
    source_start: int
    has_source: bool
    has_rest: bool


@device_function
def splice_value(operands: Operands, p: Splice, index: int) -> None:
    line, value = divide(index, p.values)
    sample, step = divide(line, p.steps)
    i, j, k = sample - p.starts[0], step - p.starts[1], value - p.starts[2]
    if 0 <= i < p.sizes[0] and 0 <= j < p.sizes[1] and 0 <= k < p.sizes[2]:
        at = int32(p.source_start + i * p.source_strides[0] + j * p.source_strides[1] + k)
        operands[0][index] = operands[1][at] if p.has_source else ZERO
    else:
        operands[0][index] = operands[2][index] if p.has_rest else ZERO


@kernel(copy_sequence)
def _copy_sequence(call: Call, setting: Setting) -> Iterator[Launch]:
    (source, rest), placed = call.operands, call.value.attributes["placed"]
    strides = (source or call.out).strides
    sizes = Splice(
        total=call.value.size,
        steps=Divisor.of(call.out.shape[1]),
        values=Divisor.of(call.out.shape[2]),
        starts=tuple(x.start for x in placed),
        sizes=tuple(map(len, placed)),
        source_strides=strides,
        source_start=sum(
            x.start * n for x, n in zip(call.value.attributes["taken"], strides, strict=True)
        ),
        has_source=source is not None,
        has_rest=rest is not None,
    )
    yield setting.for_each(splice_value, [call.out, source, rest], sizes)
