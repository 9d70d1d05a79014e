"""Convolution as a matrix product whose left operand is gathered on the fly, never stored.

Rows are output pixels and columns are a group's output channels. Weights are (outputs, height,
width, inputs), and a group's inputs are a multiple of four, so all loads are of 128 bits.
"""

import math
from collections.abc import Iterator

import numpy as np

from hybridnet.cuda import language, tiling
from hybridnet.cuda.epilogue import Epilogue, finish4
from hybridnet.cuda.language import (
    SWIZZLE_ALIGNMENT,
    THREADS,
    VECTOR_ALIGNMENT,
    ZERO,
    ZEROS,
    Divisor,
    Kernel,
    Operands,
    add4,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    load4,
    specialised,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.tile import DEPTH, HELD, Tile, with_floats, with_tensor_cores
from hybridnet.cuda.tile_io import LINES, Product, Work, loading, storing
from hybridnet.cuda.window import Window
from hybridnet.plan.lowering import convolution_op, window_of
from hybridnet.plan.views import Call
from hybridnet.rounding import ceil_div

implicit_gemm = convolution_op("implicit_gemm")

_SHARES_AT_ONCE = 8
_FLOAT32 = np.dtype(float32)  # The simulator needs it so, for an array sized by the launch.


@specialised
def tiled_product(tile: Tile, by_warpgroups: bool, rereads_inputs: bool) -> Kernel:
    is_fp32 = tile.precision == "fp32"
    multiply, spill = with_floats(tile) if is_fp32 else with_tensor_cores(tile, by_warpgroups)
    find_corners, load_stage = loading(tile, rereads_inputs)
    prefetch_residual, store_tile = storing(tile)
    rows, columns, stage_size = tile.rows, tile.columns, tile.stage_size
    ahead, pending, last_stage = tile.stages - 1, tile.stages - 2, (tile.stages - 1) * stage_size
    sum_count, corner_count = rows * columns // THREADS, 3 * rows // LINES

    def multiply_tile(operands: Operands, p: Product) -> None:
        shared = cuda.shared.array(0, _FLOAT32, SWIZZLE_ALIGNMENT)
        sums = cuda.local.array(sum_count, float32, VECTOR_ALIGNMENT)
        held = cuda.local.array(HELD, float32, VECTOR_ALIGNMENT)
        corners = cuda.local.array(corner_count, np.int32)
        # The mask shows the compiler that nothing made from it is negative.
        thread = cuda.threadIdx.x & (THREADS - 1)
        rest, tile_column = divide(abs(int32(p.first_block - cuda.blockIdx.x)), p.tiles_across)
        rest, tile_row = divide(rest, p.tiles_down)
        share, group = divide(rest, p.groups)
        work = Work(int32(tile_row * rows), int32(tile_column * columns), group, share, thread)
        find_corners(p, work, corners)
        for i in range(sum_count):
            sums[i] = ZERO

        # `step` is the one to load, into the stage that is `free`.
        step, free = int32(share * p.share_steps), int32(0)
        end = min(int32(step + p.share_steps), int32((p.depth + DEPTH - 1) // DEPTH))
        language.wait_for_earlier_kernels()
        while free < last_stage:
            if step < end:
                load_stage(operands, p, work, corners, step, shared, free)
            language.commit_copies()
            step, free = int32(step + 1), int32(free + stage_size)
        prefetch_residual(operands, p, work)

        while step < int32(end + ahead):
            full = int32(free + stage_size if free < last_stage else 0)
            language.wait_for_copies(pending)
            if by_warpgroups:
                language.publish_copies()
            cuda.syncthreads()  # This stage is whole, and no thread still reads the last one.
            if by_warpgroups:  # They multiply in the background, while the loads are issued.
                multiply(shared, full, sums, held, thread)
            if step < end:
                load_stage(operands, p, work, corners, step, shared, free)
            language.commit_copies()
            if by_warpgroups:
                language.wait_for_products()
            else:
                multiply(shared, full, sums, held, thread)
            step, free = int32(step + 1), full

        cuda.syncthreads()
        spill(shared, sums, thread)
        cuda.syncthreads()
        store_tile(operands, p, work, shared, held)

    # Without warpgroups the weights pass through registers too, which costs one block its place.
    is_crowded = not is_fp32 and not by_warpgroups
    language.blocks_at_once[multiply_tile] = tile.blocks_at_once - is_crowded
    return multiply_tile


@device_function
def sum_shares(operands: Operands, p: Product, index: int) -> None:
    """In a fixed order, so that results repeat exactly; atomics would not."""
    values = ZEROS
    for first in range(0, p.shares, _SHARES_AT_ONCE):
        for i in range(_SHARES_AT_ONCE):  # With no branches, the loads wait for memory together.
            share = load4(operands[6], 4 * (min(first + i, p.shares - 1) * p.total + index))
            values = add4(values, share if first + i < p.shares else ZEROS)
    rest, quad = divide(index, p.quads)
    pixel, group = divide(rest, p.groups)
    channel = int32(group * p.outputs + 4 * quad)
    finish4(operands, p.epilogue, pixel, channel, p.outputs - 4 * quad, values)


@kernel(implicit_gemm)
def _implicit_gemm(call: Call, setting: Setting) -> Iterator[Launch]:
    groups, precision = call.value.attributes["groups"], call.value.attributes["precision"]
    window, pixels = Window.of(window_of(call)), math.prod(call.out.shape[:3])
    inputs, outputs = window.channels // groups, call.out.shape[3] // groups
    depth, quads = math.prod(window.kernel) * inputs, ceil_div(outputs, 4)
    steps, multiprocessors = ceil_div(depth, DEPTH), setting.multiprocessors
    tile, share_steps = tiling.choose(pixels, outputs, groups, steps, precision, multiprocessors)
    across, down = ceil_div(outputs, tile.columns), ceil_div(pixels, tile.rows)
    shares = ceil_div(steps, share_steps)
    blocks = across * down * groups * shares

    product = Product(
        window=window,
        epilogue=Epilogue.of(call, outputs),
        pixels=pixels,
        outputs=outputs,
        inputs=Divisor.of(inputs),
        kernel_width=Divisor.of(window.kernel[1]),
        depth=depth,
        weight_pitch=math.prod(call.value.operands[1].shape[1:]),
        tiles_across=Divisor.of(across),
        tiles_down=Divisor.of(down),
        groups=Divisor.of(groups),
        # Every other call runs backwards, to begin with what the last one left in the L2 cache.
        first_block=(blocks - 1) * (setting.call_number % 2),
        shares=shares,
        share_steps=share_steps,
        quads=Divisor.of(quads),
        total=pixels * groups * quads,
    )
    partial_sums = setting.scratch(4 * shares * product.total) if shares > 1 else None
    operands = [call.out, *call.operands, partial_sums]
    # With one quad to a pixel, a stage has many taps, and neighbouring windows share most of them.
    function = tiled_product(tile, setting.has_warpgroups and precision != "fp32", inputs == 4)
    shared_size = max(min(tile.stages, share_steps) * tile.stage_size, tile.rows * tile.spill_pitch)
    yield Launch(function, blocks, operands, product, shared_size)
    if shares > 1:
        yield setting.for_each(sum_shares, operands, product)
