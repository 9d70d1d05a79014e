"""Convolution as a matrix product whose left operand is gathered on the fly, never stored.

Rows are output pixels and columns are a group's output channels. Weights are (outputs, height,
width, inputs), and a group's inputs are a multiple of four, so all loads are of 128 bits.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridnet.cuda import language, tile
from hybridnet.cuda.epilogue import Epilogue, add4, finish4
from hybridnet.cuda.language import (
    THREADS,
    VECTOR_ALIGNMENT,
    ZERO,
    Divisor,
    Kernel,
    Operands,
    Pointer,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    load4,
    specialised,
    store4,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.tile import DEPTH, HALF, place
from hybridnet.cuda.window import Window, corner_of, is_inside, offset_of
from hybridnet.plan.lowering import ceil_div, convolution_op, window_of
from hybridnet.plan.schedule import Call

implicit_gemm = convolution_op("implicit_gemm")

TILES = ((128, 128), (128, 64), (64, 64), (64, 32))  # Rows and columns, largest first.
_STAGES = 3  # One in use and two on their way. The largest tile then takes the 48 KiB allowed.
_LINES = THREADS // (DEPTH // 4)  # How many lines of a stage the block loads at once.
_FEWEST_STEPS = 8  # In one share of a split product.


class Product(NamedTuple):
    window: Window
    epilogue: Epilogue
    pixels: int
    outputs: int  # Of one group, as are the inputs.
    inputs: Divisor
    kernel_width: Divisor
    depth: int
    tiles_across: Divisor
    tiles_down: Divisor
    groups: Divisor
    # A product with too few tiles is split along its depth, and the shares are summed afterwards.
    shares: int
    share_steps: int
    quads: Divisor  # A group's outputs, in fours.
    total: int  # Quads in one share.


@device_function
def round_in_place(shared: Pointer, at: int) -> None:
    a, b, c, d = load4(shared, at)
    low = language.to_tf32(a), language.to_tf32(b)
    store4(shared, at, (low[0], low[1], language.to_tf32(c), language.to_tf32(d)))


@specialised
def tiled_product(rows: int, columns: int, precision: str) -> Kernel:
    multiply, spill = (
        tile.with_floats(rows, columns)
        if precision == "fp32"
        else tile.with_tensor_cores(rows, columns, precision == "bf16")
    )
    rounds_inputs, pitch = precision == "tf32", tile.spill_pitch(columns)
    stage_size = (rows + columns) * DEPTH
    shared_size, sum_count, weight_count = (
        _STAGES * stage_size,
        rows * columns // THREADS,
        columns // 4,
    )
    row_loads, column_loads = rows // _LINES, ceil_div(columns, _LINES)
    corner_count = 3 * row_loads

    def multiply_tile(operands: Operands, p: Product) -> None:
        shared = cuda.shared.array(shared_size, float32, VECTOR_ALIGNMENT)
        sums = cuda.local.array(sum_count, float32, VECTOR_ALIGNMENT)
        weights = cuda.local.array(weight_count, float32, VECTOR_ALIGNMENT)
        corners = cuda.local.array(corner_count, np.int32)
        # The mask shows the compiler that nothing made from it is negative.
        thread, w = cuda.threadIdx.x & (THREADS - 1), p.window
        rest, tile_column = divide(cuda.blockIdx.x, p.tiles_across)
        rest, tile_row = divide(rest, p.tiles_down)
        share, group = divide(rest, p.groups)
        first_pixel, first_output = int32(tile_row * rows), int32(tile_column * columns)

        # This thread loads one chunk of a few lines, the same ones at every step.
        line, chunk = thread // 4, thread % 4
        for i in range(row_loads):
            pixel = int32(min(first_pixel + line + i * _LINES, p.pixels - 1))
            corners[3 * i], corners[3 * i + 1], corners[3 * i + 2] = corner_of(w, pixel)
        for i in range(sum_count):
            sums[i] = ZERO

        k = int32(share * p.share_steps * DEPTH + chunk * 4)
        steps = int32(min(p.share_steps, (p.depth - k + chunk * 4 + DEPTH - 1) // DEPTH))
        loading, using = int32(0), int32(stage_size)
        for step in range(1 - _STAGES, steps):
            if step >= 0:
                language.wait_for_older_copies()
                for i in range(row_loads if rounds_inputs else 0):
                    round_in_place(shared, using + place(line + i * _LINES, chunk))
                cuda.syncthreads()  # This stage is whole, and no thread still reads the last one.
            if step + _STAGES - 1 < steps:
                tap, channel = divide(k, p.inputs)
                tap_row, tap_column = divide(tap, p.kernel_width)
                for i in range(row_loads):
                    y = int32(int32(corners[3 * i + 1]) + tap_row * w.dilation[0])
                    x = int32(int32(corners[3 * i + 2]) + tap_column * w.dilation[1])
                    exists = is_inside(w, y, x) & (k < p.depth)
                    at = offset_of(w, int32(corners[3 * i]), y, x, group * p.inputs.value + channel)
                    target = loading + place(line + i * _LINES, chunk)
                    language.copy_async(shared, target, operands[1], at * exists, exists)
                for i in range(column_loads if line < columns else 0):
                    output = int32(first_output + line + i * _LINES)
                    exists = (output < p.outputs) & (k < p.depth)
                    at = int32((group * p.outputs + output) * p.depth + k)
                    target = loading + place(rows + line + i * _LINES, chunk)
                    language.copy_async(shared, target, operands[2], at * exists, exists)
            language.commit_copies()
            if step >= 0:
                multiply(shared, using, sums, weights, thread)
            k, loading = int32(k + DEPTH), using
            using = int32(using + stage_size if using + stage_size < shared_size else 0)

        # Through shared memory, half the rows at a time, so that the writes are coalesced.
        for half in range(2):
            cuda.syncthreads()
            if thread // HALF == half:
                spill(shared, sums, thread)
            cuda.syncthreads()
            for quad in range(thread, rows // 2 * columns // 4, THREADS):
                row, column = quad // (columns // 4), quad % (columns // 4) * 4
                pixel, output = int32(first_pixel + half * (rows // 2) + row), first_output + column
                if pixel < p.pixels and output < p.outputs:
                    values = load4(shared, row * pitch + column)
                    if p.shares > 1:
                        before = share * p.total + (pixel * p.groups.value + group) * p.quads.value
                        store4(operands[6], 4 * before + output, values)
                    else:
                        channel = int32(group * p.outputs + output)
                        finish4(operands, p.epilogue, pixel, channel, p.outputs - output, values)

    if precision == "fp32" and (rows, columns) == TILES[0]:
        language.needs_all_registers.add(multiply_tile)
    return multiply_tile


@device_function
def sum_shares(operands: Operands, p: Product, index: int) -> None:
    """In a fixed order, so that results repeat exactly; atomics would not."""
    values = load4(operands[6], 4 * index)
    for share in range(1, p.shares):
        values = add4(values, load4(operands[6], 4 * (share * p.total + index)))
    rest, quad = divide(index, p.quads)
    pixel, group = divide(rest, p.groups)
    channel = int32(group * p.outputs + 4 * quad)
    finish4(operands, p.epilogue, pixel, channel, p.outputs - 4 * quad, values)


@kernel(implicit_gemm)
def _implicit_gemm(call: Call, setting: Setting) -> Iterator[Launch]:
    groups, window = call.value.attributes["groups"], Window.of(window_of(call))
    pixels, outputs = math.prod(call.out.shape[:3]), call.out.shape[3] // groups
    _, *taps, inputs = call.value.operands[1].shape
    depth, wanted = math.prod(taps) * inputs, 2 * setting.multiprocessors

    # The largest tile that is mostly used and still gives every multiprocessor work.
    for rows, columns in [x for x in TILES if outputs > x[1] // 2] or TILES[-1:]:
        across, down = ceil_div(outputs, columns), ceil_div(pixels, rows)
        if rows == TILES[-1][0] or (pixels > rows // 2 and across * down * groups >= wanted):
            break
    tiles, steps = across * down * groups, ceil_div(depth, DEPTH)
    share_steps = max(ceil_div(steps, max(wanted // tiles, 1)), _FEWEST_STEPS)
    shares, quads = ceil_div(steps, share_steps), ceil_div(outputs, 4)

    product = Product(
        window=window,
        epilogue=Epilogue.of(call),
        pixels=pixels,
        outputs=outputs,
        inputs=Divisor.of(inputs),
        kernel_width=Divisor.of(taps[1]),
        depth=depth,
        tiles_across=Divisor.of(across),
        tiles_down=Divisor.of(down),
        groups=Divisor.of(groups),
        shares=shares,
        share_steps=share_steps,
        quads=Divisor.of(quads),
        total=pixels * groups * quads,
    )
    partial_sums = setting.scratch(4 * shares * product.total) if shares > 1 else None
    operands = [call.out, *call.operands, partial_sums]
    function = tiled_product(rows, columns, call.value.attributes["precision"])
    yield Launch(function, tiles * shares, operands, product)
    if shares > 1:
        yield setting.for_each(sum_shares, operands, product)
