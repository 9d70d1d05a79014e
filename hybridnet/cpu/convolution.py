"""Steps for ``convolution.pxi``, ``gemv.pxi``, ``depthwise.pxi`` and ``tap_products.pxi``."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridnet.cpu.epilogue import ending_of
from hybridnet.cpu.packing import L2_FLOATS, Panels
from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import convolution_op, window_between, window_of
from hybridnet.plan.views import Call, aligned
from hybridnet.primitives.convolution import tap_products
from hybridnet.rounding import ceil_div, round_up

POINTER = 2  # Floats of scratch that a pointer or an index takes.
_ITEM_WEIGHTS = 16384  # A panel of fewer gets a longer block of pixels, up to four times.
_STACK_ROWS = 14  # Of a depthwise item. More rows share more inputs, but balance worse.


direct = convolution_op("direct", reads_pitched=True)
depthwise = convolution_op("depthwise", writes_lines=True)
gemv = convolution_op("gemv")
dot = backend_op("dot")  # Of each row with one vector.


def pitched_window_of(call: Call) -> dict[str, Any]:
    """Its ``channels`` are the distance between pixels; the panels say how many are read."""
    assert call.operands[0] is not None
    return window_of(call) | {"channels": call.operands[0].strides[2]}


@kernel(direct)
def _direct(call: Call, threads: int) -> Iterator[Step]:
    panels = call.value.attributes["panels"]
    window = pitched_window_of(call) | {"out_channels": panels.groups * panels.outputs}
    pixels = math.prod(call.out.shape[:3])
    # The weights in use, while as many again are prefetched. Few pixels leave them in L1.
    sweep_floats = L2_FLOATS // (32 if pixels <= 64 else 4)
    sweeps = ceil_div(panels.taps * panels.inputs * panels.pitch, sweep_floats)
    segments = _segments(call, window, panels, sweeps)
    blocks = _blocks(call, panels, pixels, threads)
    table = np.array(segments, np.intp)
    rows, tile_rows = ceil_div(pixels, blocks), panels.tile_rows
    scratch, masks_at = rows * POINTER, 0
    if call.value.attributes["skips_zeros"]:
        scratch, masks_at = scratch + ceil_div(rows, tile_rows) * len(segments) * POINTER, scratch
    block_at = aligned(scratch)
    scratch = block_at + rows * panels.pitch * ("narrowing" in call.value.attributes)
    streams_input = panels.total == sweeps == 1 and _outgrows_caches(call)
    bound = core().direct(
        window,
        ending_of(call),
        panels._asdict(),
        call.value.attributes["per_word"],
        blocks,
        table,
        sweeps,
        tile_rows,
        masks_at,
        block_at,
        streams_input,
        _outgrows_caches(call),
    )
    yield Step(bound, blocks * panels.total, [call.out, *call.operands], scratch)


def _outgrows_caches(call: Call) -> bool:
    """Only then does fetching images ahead pay. Otherwise it takes lines from other cores."""
    return bool(call.value.operands[0].size + call.value.size > 4 * L2_FLOATS)


def _segments(
    call: Call, window: dict[str, Any], panels: Panels, at_least: int
) -> list[tuple[int, int]]:
    """Return the (offset, length) of each stretch of input that one window reads."""
    width, channels = window["width"], window["channels"]
    (rows, columns), dilation = window["kernel"], window["dilation"]
    length = panels.inputs
    if length == channels and dilation[1] == 1:  # A row of the kernel is one stretch.
        columns, length = 1, columns * length
    longest = max(1, length // ceil_div(at_least, rows * columns))
    if call.value.attributes["skips_zeros"]:
        longest = min(longest, core().mask_bits)
    starts = range(0, length, longest)
    return [
        (
            (y * dilation[0] * width + x * dilation[1]) * channels + start,
            min(longest, length - start),
        )
        for y in range(rows)
        for x in range(columns)
        for start in starts
    ]


def _blocks(call: Call, panels: Panels, pixels: int, threads: int) -> int:
    """Choose how many blocks of pixels to make. Each block reads all the weights once."""
    floats_per_pixel = call.value.operands[0].size / pixels
    if panels.size <= L2_FLOATS // 4:
        # The weights stay in L2, so small blocks balance well, as long as each has enough to do.
        rows = 48 * min(max(_ITEM_WEIGHTS * panels.total // panels.size, 1), 4)
    else:
        rows = max(96, int(L2_FLOATS / 2 / max(floats_per_pixel, 1)))
    blocks = ceil_div(pixels, rows)
    shares_out_badly = panels.total < 4 * threads and panels.total % threads
    if pixels >= 48 * threads or shares_out_badly:
        blocks = round_up(blocks, threads)  # Each thread keeps to its own part of the image.
    return min(blocks, pixels)


@kernel(gemv)
def _gemv(call: Call, threads: int) -> Iterator[Step]:
    panels = call.value.attributes["panels"]
    sizes = {**call.value.attributes, "ending": ending_of(call), "panels": panels._asdict()}
    bound = core().gemv(sizes)
    scratch = panels.pitch + panels.inputs * POINTER
    yield Step(bound, panels.total, [call.out, *call.operands], scratch)


@kernel(dot)
def _dot(call: Call, threads: int) -> Iterator[Step]:
    rows, length = call.out.size, call.value.operands[1].size
    items = min(ceil_div(rows, 8), ceil_div(rows * length, 4 * ITEM_VALUES))
    bound = core().dots({"rows": rows, "length": length, "items": items})
    yield Step(bound, items, [call.out, *call.operands])


@kernel(depthwise)
def _depthwise(call: Call, threads: int) -> Iterator[Step]:
    window, run = window_of(call), core().run_pixels
    batch, height, channels = (window[name] for name in ("batch", "out_height", "channels"))
    (down, across), stride = window["kernel"], window["stride"]
    is_square = down == across and stride[0] == stride[1] and window["dilation"] == (1, 1)
    taps = across if is_square and (across, stride[1]) in core().depthwise_shapes else 0
    blocks = ceil_div(height, _STACK_ROWS if taps else 1)
    blocks = min(round_up(blocks, threads // math.gcd(batch, threads)), height)
    rows = ceil_div(height, blocks)
    input_rows = (rows - 1) * stride[0] + down
    pointers_at = aligned(channels)
    shifts_at = pointers_at + input_rows * across * run * POINTER
    bound = core().depthwise(
        {
            "window": window,
            "ending": ending_of(call),
            "taps": taps,
            "blocks": blocks,
            "line_pitch": call.out.strides[1],
            "pointers_at": pointers_at,
            "shifts_at": shifts_at,
            "prefetches": _outgrows_caches(call),
        }
    )
    scratch = shifts_at + input_rows * POINTER
    yield Step(bound, batch * blocks, [call.out, *call.operands], scratch)


@kernel(tap_products)
def _tap_products(call: Call, threads: int) -> Iterator[Step]:
    (batch, bands, *_), (x, dy) = call.out.shape, call.operands
    sizes = {**call.value.attributes, "window": window_between(x, dy, call)}
    yield Step(core().tap_products(sizes), batch * bands, [call.out, *call.operands])
