"""The transpose of ``conv``, as plain convolutions.

The outputs that share a position modulo the stride, a *phase*, are a convolution with a share of
the taps. The phases are computed as channels, which are then interleaved.
"""

import itertools
import math
from collections.abc import Sequence

from hybridnet.graph import Value
from hybridnet.primitives.convolution import Pads, Pair, convolve_to
from hybridnet.primitives.declaring import check_span, require
from hybridnet.primitives.movement import (
    concat,
    flipped,
    pad,
    permute,
    repeat,
    reshape,
    spread,
    take,
)
from hybridnet.rounding import ceil_div

_FEW_PHASES = 4
_WIDE = 16  # Channels that fill a vector without the help of other phases.


def deconvolve(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    stride: Pair,
    pad: Pads,
    dilation: Pair,
    groups: int,
    size: Sequence[int] | None = None,
) -> Value:
    """Weights are (inputs, outputs / groups, height, width). A stride allows several sizes."""
    require(len(weights.shape) == 4, f"cannot convolve with weights {weights.shape}.")
    inputs, per_group, *kernel = weights.shape
    require(inputs % groups == 0, f"{inputs} inputs do not split into {groups} groups.")
    reach = [(kernel[i] - 1) * dilation[i] + 1 for i in (0, 1)]
    check_span(x.shape[1:3], weights.shape[2:], stride, pad, dilation)
    least = [(x.shape[1 + i] - 1) * stride[i] + reach[i] - pad[i] - pad[2 + i] for i in (0, 1)]
    size = size or least
    require(min(size) > 0, f"the padding leaves nothing of an input of {x.shape[1]}x{x.shape[2]}.")
    if stride != (1, 1):
        taps = (range(0, reach[i], dilation[i]) for i in (0, 1))
        ranges = (range(inputs), range(per_group), *taps)
        weights, dilation = spread(weights, ranges, (inputs, per_group, *reach)), (1, 1)

    # As (groups, outputs, inputs, height, width).
    weights = reshape(weights, (groups, inputs // groups, *weights.shape[1:]))
    weights = permute(weights, (0, 2, 1, 3, 4))
    has_every_phase = reach[0] >= stride[0] and reach[1] >= stride[1]
    if 1 < math.prod(stride) <= _FEW_PHASES and groups * per_group >= _WIDE and has_every_phase:
        return _phase_by_phase(x, weights, bias, stride, pad, size)
    return _all_phases_at_once(x, weights, bias, stride, pad, dilation, size)


def _phase_by_phase(
    x: Value, weights: Value, bias: Value | None, stride: Pair, pads: Pads, size: Sequence[int]
) -> Value:
    groups, outputs, inputs, *kernel = weights.shape
    counts, phases = [ceil_div(size[i], stride[i]) for i in (0, 1)], []
    for phase in itertools.product(*map(range, stride)):
        shifts, firsts = zip(*(divmod(phase[i] + pads[i], stride[i]) for i in (0, 1)), strict=True)
        taps = take(weights, {3 + i: range(firsts[i], kernel[i], stride[i]) for i in (0, 1)})
        taps = reshape(flipped(taps, axes=(3, 4)), (groups * outputs, inputs, *taps.shape[3:]))
        before = [taps.shape[2 + i] - 1 - shifts[i] for i in (0, 1)]
        phases.append(convolve_to(counts, x, taps, bias, before=before, groups=groups))
    # Joined like this they are already in order, so a kernel can write each one into its place.
    lines = [concat(phases[i : i + stride[1]], 3) for i in range(0, len(phases), stride[1])]
    whole = (x.shape[0], counts[0] * stride[0], counts[1] * stride[1], groups * outputs)
    return take(reshape(concat(lines, 2), whole), {1 + i: range(size[i]) for i in (0, 1)})


def _all_phases_at_once(
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Pair,
    pads: Pads,
    dilation: Pair,
    size: Sequence[int],
) -> Value:
    groups, outputs, inputs, *kernel = weights.shape
    taps = [ceil_div(kernel[i], stride[i]) for i in (0, 1)]
    weights = pad(weights, {3 + i: (0, taps[i] * stride[i] - kernel[i]) for i in (0, 1)})
    weights = reshape(weights, (groups, outputs, inputs, taps[0], stride[0], taps[1], stride[1]))
    weights = permute(flipped(weights, axes=(3, 5)), (0, 4, 6, 1, 2, 3, 5))
    weights = reshape(weights, (math.prod(weights.shape[:4]), inputs, *taps))
    if bias is not None:
        bias = repeat(reshape(bias, (groups, 1, outputs)), 1, math.prod(stride))
        bias = reshape(bias, weights.shape[:1])
    shifts, starts = zip(*(divmod(pads[i], stride[i]) for i in (0, 1)), strict=True)
    counts = [ceil_div(starts[i] + size[i], stride[i]) for i in (0, 1)]
    before = [(taps[i] - 1) * dilation[i] - shifts[i] for i in (0, 1)]
    y = convolve_to(counts, x, weights, bias, before=before, dilation=dilation, groups=groups)
    return _interleaved(y, groups, stride, starts, size)


def _interleaved(
    y: Value, groups: int, stride: Pair, starts: Sequence[int], size: Sequence[int]
) -> Value:
    """Turn channels of (group, phase, output) into pixels, and crop those."""
    if stride == (1, 1):
        return y
    batch, height, width, channels = y.shape
    channels //= math.prod(stride)
    y = reshape(y, (batch, height, width, groups, *stride, channels // groups))
    y = permute(y, (0, 1, 4, 2, 5, 3, 6))
    y = reshape(y, (batch, height * stride[0], width * stride[1], channels))
    return take(y, {1 + i: range(starts[i], starts[i] + size[i]) for i in (0, 1)})
