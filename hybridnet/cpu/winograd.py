"""Steps for ``winograd.pxi``, and the coefficients of its transforms (the Toom-Cook method)."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridnet.cpu.convolution import POINTER, pitched_window_of
from hybridnet.cpu.epilogue import ending_of
from hybridnet.cpu.packing import L2_FLOATS, Panels
from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import convolution_op
from hybridnet.plan.views import ALIGNMENT, Call
from hybridnet.rounding import ceil_div, round_up
from hybridnet.tensor import Shape

# The positive points for each side of patch. Points near 1 in size keep rounding errors small.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
_MAX_SIDE, _MAX_PAIRS = 8, 3
# Images of more values than these (outputs: for each thread) are worth fetching ahead.
_FAR_INPUT, _FAR_OUTPUT = 4 * L2_FLOATS, L2_FLOATS // 2

winograd = convolution_op("winograd", reads_pitched=True)
winograd_weights = backend_op("winograd_weights")


def patch_count(out: Shape, out_side: int) -> int:
    return out[0] * ceil_div(out[1], out_side) * ceil_div(out[2], out_side)


def transformed(packed: Value, side: int) -> Value:
    before = packed.attributes["panels"]
    after = before._replace(taps=side * side)
    return winograd_weights(packed, panels=after, side=side, shape=(after.size,))


def _lower_terms(roots: Array) -> Array:
    """Return the coefficients of the polynomial with these roots, lowest first, less the last."""
    return np.atleast_1d(np.poly(roots))[:0:-1]


@functools.cache
def _coefficients(side: int) -> dict[str, Any]:
    points = np.array(_POINTS[side])
    pairs = len(points)
    all_pairs, other_pairs = np.zeros(_MAX_PAIRS), np.zeros((_MAX_PAIRS, _MAX_PAIRS))
    powers = np.zeros((_MAX_SIDE, _MAX_PAIRS))
    all_pairs[:pairs] = _lower_terms(points**2)
    for pair in range(pairs):
        other_pairs[pair, : pairs - 1] = _lower_terms(np.delete(points, pair) ** 2)
    powers[:, :pairs] = points ** np.arange(_MAX_SIDE)[:, None]
    tables = {"all_pairs": all_pairs, "other_pairs": other_pairs, "powers": powers}
    return {name: table.tolist() for name, table in tables.items()}


@functools.cache
def _weight_matrix(side: int, kernel_side: int) -> Any:
    """Evaluate the kernel at each point, over the denominator of that point's Lagrange basis."""
    points = np.array([0, *(sign * point for point in _POINTS[side] for sign in (1, -1))])
    matrix = np.zeros((_MAX_SIDE, _MAX_SIDE))
    for row, point in enumerate(points):
        denominator = np.prod(point - np.delete(points, row))
        matrix[row, :kernel_side] = point ** np.arange(kernel_side) / denominator
    matrix[side - 1, kernel_side - 1] = 1  # At infinity only the leading term is left.
    return matrix.tolist()


@kernel(winograd_weights)
def _weights(call: Call, threads: int) -> Iterator[Step]:
    panels, side = call.value.operands[0].attributes["panels"], call.value.attributes["side"]
    kernel_side = round(panels.taps**0.5)
    matrix = _weight_matrix(side, kernel_side)
    bound = core().winograd_weights(
        {"panels": panels._asdict(), "kernel": kernel_side, "side": side, "matrix": matrix}
    )
    yield Step(bound, panels.total, [call.out, *call.operands])


@kernel(winograd)
def _winograd(call: Call, threads: int) -> Iterator[Step]:
    panels, side = call.value.attributes["panels"], call.value.attributes["side"]
    out_side = side - call.value.attributes["kernel"][0] + 1
    patches = patch_count(call.out.shape, out_side)
    input_pitch = round_up(panels.groups * panels.inputs, ALIGNMENT)
    blocks = _blocks(panels, patches, input_pitch, threads)
    rows = ceil_div(patches, blocks)
    input_plane, product_plane = (_odd_lines(rows * pitch) for pitch in (input_pitch, panels.pitch))
    zeros_at = round_up(rows * POINTER, ALIGNMENT)
    inputs_at = zeros_at + input_pitch
    products_at = inputs_at + panels.taps * input_plane
    bound = core().winograd(
        {
            "window": pitched_window_of(call),
            "ending": ending_of(call),
            "panels": panels._asdict(),
            "coefficients": _coefficients(side),
            "side": side,
            "out_side": out_side,
            "blocks": blocks,
            "tile_rows": panels.tile_rows,
            "zeros_at": zeros_at,
            "inputs_at": inputs_at,
            "products_at": products_at,
            "input_pitch": input_pitch,
            "input_plane": input_plane,
            "product_plane": product_plane,
            "prefetches_in": call.value.operands[0].size > _FAR_INPUT,
            "prefetches_out": call.out.size > threads * _FAR_OUTPUT,
        }
    )
    scratch = products_at + panels.taps * product_plane
    yield Step(bound, blocks * panels.total, [call.out, *call.operands], scratch)


def _blocks(panels: Panels, patches: int, input_pitch: int, threads: int) -> int:
    """Choose how many blocks of patches to make. Each block reads all the weights once."""
    fitting = L2_FLOATS // 2 // (panels.taps * (input_pitch + panels.pitch))
    weights_stay_in_l2 = panels.size <= L2_FLOATS // 2
    rows = min(max(fitting, 6), 12) if weights_stay_in_l2 else max(fitting, 28)
    blocks = ceil_div(patches, rows)
    if blocks > 1 or (panels.total < 2 * threads and panels.total % threads):
        blocks = round_up(blocks, threads)
    return min(blocks, patches)


def _odd_lines(size: int) -> int:
    """Planes an odd number of cache lines apart do not compete for the same cache sets."""
    return (ceil_div(size, ALIGNMENT) | 1) * ALIGNMENT
