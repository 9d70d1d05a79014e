"""Bringing a tile's operands into shared memory, and taking its sums out."""

from collections.abc import Callable
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.epilogue import Epilogue, bias_and_slope, finish4, residual_of, store_activated
from hybridnet.cuda.language import (
    THREADS,
    Divisor,
    Operands,
    Pointer,
    add4,
    device_function,
    divide,
    int32,
    load4,
    store4,
)
from hybridnet.cuda.tile import DEPTH, HELD, Tile, place
from hybridnet.cuda.window import Window, corner_of, is_inside, offset_of
from hybridnet.rounding import ceil_div

LINES = THREADS // (DEPTH // 4)  # How many lines of activations a block loads at once.
_CACHE_LINE = 32  # In values.


class Product(NamedTuple):
    window: Window
    epilogue: Epilogue
    pixels: int
    outputs: int  # Of one group, as are the inputs.
    inputs: Divisor
    kernel_width: Divisor
    depth: int
    weight_pitch: int  # The words of one output.
    tiles_across: Divisor
    tiles_down: Divisor
    groups: Divisor
    first_block: int  # 0, or the last if the blocks are taken backwards.
    # A product with too few tiles is split along its depth, and the shares are summed afterwards.
    shares: int
    share_steps: int
    quads: Divisor  # A group's outputs, in fours.
    total: int  # Quads in one share.


class Work(NamedTuple):
    """Where a block's part of the product begins, and which of its threads this is."""

    pixel: int
    output: int
    group: int
    share: int
    thread: int


class Loading(NamedTuple):
    find_corners: Callable[[Product, Work, Pointer], None]
    load_stage: Callable[[Operands, Product, Work, Pointer, int, Pointer, int], None]


class Storing(NamedTuple):
    prefetch_residual: Callable[[Operands, Product, Work], None]
    store_tile: Callable[[Operands, Product, Work, Pointer, Pointer], None]


def loading(tile: Tile, rereads_inputs: bool) -> Loading:
    """A thread loads one quad of a few lines, the same ones at every step.

    Lines past the product's edge are zeros. Repeating the last would queue up on its cache line.
    """
    rows, columns, words = tile.rows, tile.columns, tile.weight_words
    row_loads, weight_lines = rows // LINES, THREADS // (words // 4)
    column_loads = ceil_div(columns, weight_lines)

    @device_function
    def find_corners(p: Product, work: Work, corners: Pointer) -> None:
        for i in range(row_loads):
            pixel = int32(work.pixel + work.thread // (DEPTH // 4) + i * LINES)
            image, top, left = corner_of(p.window, pixel)
            corners[3 * i] = offset_of(p.window, image, top, left, work.group * p.inputs.value)
            corners[3 * i + 1] = top if pixel < p.pixels else p.window.height
            corners[3 * i + 2] = left

    @device_function
    def load_stage(
        operands: Operands,
        p: Product,
        work: Work,
        corners: Pointer,
        step: int,
        shared: Pointer,
        stage: int,
    ) -> None:
        line, quad = work.thread // (DEPTH // 4), work.thread % (DEPTH // 4)
        w, k = p.window, int32(step * DEPTH + 4 * quad)
        tap, channel = divide(k, p.inputs)
        tap_row, tap_column = divide(tap, p.kernel_width)
        down, across = int32(tap_row * w.dilation[0]), int32(tap_column * w.dilation[1])
        offset = offset_of(w, 0, down, across, channel)
        for i in range(row_loads):
            y, x = int32(corners[3 * i + 1]) + down, int32(corners[3 * i + 2]) + across
            at, exists = int32(corners[3 * i]) + offset, is_inside(w, y, x) & (k < p.depth)
            target = stage + place(line, quad, DEPTH) + i * LINES * DEPTH
            language.copy_async(shared, target, operands[1], at, exists, rereads_inputs)

        line, quad = work.thread // (words // 4), work.thread % (words // 4)
        word = int32(step * words + 4 * quad)
        for i in range(column_loads):
            output = int32(work.output + line + i * weight_lines)
            at = (work.group * p.outputs + output) * p.weight_pitch + word
            exists = (output < p.outputs) & (word < p.weight_pitch)
            target = stage + rows * DEPTH + place(line, quad, words) + i * weight_lines * words
            if columns >= weight_lines or line < columns:
                language.copy_async(shared, target, operands[2], at, exists, False)

    return Loading(find_corners, load_stage)


def storing(tile: Tile) -> Storing:
    """A thread finishes one quad of a few rows, so that a warp's writes are coalesced."""
    rows, quads, pitch = tile.rows, tile.columns // 4, tile.spill_pitch
    apart, lines_across = THREADS // quads, tile.columns // _CACHE_LINE
    count = rows // apart
    batch = min(count, HELD // 4)

    @device_function
    def prefetch_residual(operands: Operands, p: Product, work: Work) -> None:
        if not p.epilogue.has_residual or p.shares > 1:
            return
        for line in range(work.thread, rows * lines_across, THREADS):
            pixel = work.pixel + line // lines_across
            output = work.output + line % lines_across * _CACHE_LINE
            if pixel < p.pixels and output < p.outputs:
                channel = work.group * p.outputs + output
                language.prefetch(operands[4], pixel * p.epilogue.channels + channel)

    @device_function
    def store_tile(
        operands: Operands, p: Product, work: Work, shared: Pointer, held: Pointer
    ) -> None:
        e, row, column = p.epilogue, work.thread // quads, work.thread % quads * 4
        output, start = int32(work.output + column), row * pitch + column
        channel, first_pixel = int32(work.group * p.outputs + output), int32(work.pixel + row)
        if output >= p.outputs:
            return
        if p.shares == 1 and e.is_aligned:
            terms = bias_and_slope(operands, e, channel)
            for first in range(0, count, batch):
                for i in range(batch):
                    pixel = min(int32(first_pixel + (first + i) * apart), int32(p.pixels - 1))
                    store4(held, 4 * i, residual_of(operands, e, pixel, channel))
                for i in range(batch):
                    pixel = int32(first_pixel + (first + i) * apart)
                    x = add4(load4(shared, start + (first + i) * apart * pitch), load4(held, 4 * i))
                    if pixel < p.pixels:
                        store_activated(operands, e, pixel, channel, x, terms)
            return
        for pixel in range(first_pixel, min(p.pixels, work.pixel + rows), apart):
            x = load4(shared, start + (pixel - first_pixel) * pitch)
            if p.shares > 1:
                before = (
                    work.share * p.total + (pixel * p.groups.value + work.group) * p.quads.value
                )
                store4(operands[6], 4 * before + output, x)
            else:
                finish4(operands, e, pixel, channel, p.outputs - output, x)

    return Storing(prefetch_residual, store_tile)
