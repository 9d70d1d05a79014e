"""Choosing how to compute each convolution, from its shapes alone."""

import math
from typing import Any

import numpy as np

from hybridnet.cpu import costs
from hybridnet.cpu.bands import in_bands
from hybridnet.cpu.convolution import depthwise, direct, dot, gemv
from hybridnet.cpu.epilogue import absorb_activation
from hybridnet.cpu.packing import Panels, packed, tile_width
from hybridnet.cpu.quantised import (
    early_short_sums,
    narrow_at_source,
    narrow_direct,
    narrow_gemv,
    per_word_for,
)
from hybridnet.cpu.reduction import in_pairs, longest_sum, side_by_side
from hybridnet.cpu.samples import by_sample
from hybridnet.cpu.siblings import with_siblings_merged
from hybridnet.cpu.steps import core
from hybridnet.cpu.weight_gradient import in_tiles, is_weight_gradient
from hybridnet.cpu.winograd import transformed, winograd
from hybridnet.graph import Graph, Op, Value
from hybridnet.plan.backend import Target
from hybridnet.plan.lowering import (
    as_line_sums,
    computed_by,
    linear_as_conv,
    padded_for,
    with_table,
)
from hybridnet.primitives.convolution import RESIDUAL, conv, linear
from hybridnet.primitives.elementwise import UNBOUNDED, affine, scale_shift
from hybridnet.primitives.indexing import resampled
from hybridnet.primitives.movement import (
    constant,
    pad,
    permute,
    permuted,
    repeat,
    reshape,
    take,
)
from hybridnet.primitives.reduction import reduce_sum, softmax, softmax_gradient, top_k
from hybridnet.rounding import ceil_div, round_up

_GEMV_WIDTH = 2048  # Channels in a GEMV panel: skipping a row must skip many whole cache lines.
_WORTH_SHARING = 2**15  # Weights of a GEMV, past which each thread gets a panel.
_FEW_INPUTS = 32  # With no more input channels than this, looking for zeros costs what it saves.


def arrange(graph: Graph, target: Target) -> Graph:
    graph = in_pairs(by_sample(graph, target))
    graph = in_bands(with_siblings_merged(graph.rewritten(absorb_activation)), target)
    if target.precision == "fp32":
        return graph
    exact = early_short_sums(graph) if target.precision == "bf16" else set()

    def chosen(old: Value, value: Value) -> Value:
        own = target._replace(precision="fp32") if old in exact else target
        return select(value, own) if value.op in (conv, linear) else value

    # Who can write narrow values shows only once the convolutions are chosen.
    return graph.rebuilt(chosen).rewritten(narrow_at_source)


def select(value: Value, target: Target) -> Value:
    if value.op is linear and value.shape[-1] == 1 and value.operands[-1] is None:
        return _as_dot_products(value)
    if value.op is linear:
        return linear_as_conv(value, lambda pointwise: select(pointwise, target))
    if value.op is conv:
        assert conv.flops is not None
        return _select_conv(value, conv.flops(value), target)
    if value.op is reduce_sum:
        return as_line_sums(value, longest_sum)
    if value.op in (softmax, softmax_gradient, top_k):
        return side_by_side(value)
    if value.op is permuted and value.operands[0].op is permuted:  # One came from `side_by_side`.
        return permute(value.operands[0], value.attributes["order"])
    if value.op is resampled:
        return with_table(value)
    return value


def _as_dot_products(value: Value) -> Value:
    """A single output would use one lane of a tile, so the vectors run along the inputs."""
    x, weights, bias, residual, _ = value.operands
    y = dot(x, weights, shape=value.shape)
    y = y if bias is None else scale_shift(y, 1, reshape(bias, (1,) * len(y.shape)))
    bounds = {bound: value.attributes[bound] for bound in UNBOUNDED}
    return y if residual is None and bounds == UNBOUNDED else affine(y, None, residual, **bounds)


def _select_conv(value: Value, flops: int, target: Target) -> Value:
    """``flops`` are those of the convolution as it was first written."""
    (x, weights), attributes = value.operands[:2], value.attributes
    (outputs, inputs), groups = weights.shape[:2], attributes["groups"]

    def using(op: Op, x: Value, weights: Value, **more: Any) -> Value:
        return computed_by(op, value, x, weights, flops=flops, **more)

    if inputs == 1 and groups > 1:
        return using(depthwise, repeat(x, 3, outputs // groups), permute(weights, (1, 2, 3, 0)))
    if groups > 1 and weights.is_constant and (merged := _merge_narrow_groups(value)) is not value:
        return _select_conv(merged, flops, target)
    per_word = per_word_for(value, target.precision)
    if x.size == inputs and padded_for(value, x).shape == (1, 1, 1, inputs):
        return _select_gemv(value, per_word, flops, target.threads)
    if per_word > 1 and (
        target.precision == "int8" or _is_worth_narrowing(value, per_word, target.threads)
    ):
        return narrow_direct(value, per_word, flops=flops)
    if _is_worth_unstriding(value, target.threads):
        return _select_conv(_unstrided(value), flops, target._replace(precision="fp32"))
    if is_weight_gradient(value) and _is_worth_tiling(value, parts := in_tiles(value), target):
        return _select_sum(parts, flops, target)

    panels = Panels.of(weights, groups, tile_width())
    if weights.shape[2] > 1 and (side := costs.cheapest(value, target.threads).side):
        weights = transformed(packed(weights, panels), side)
        return using(winograd, x, weights, side=side, panels=weights.attributes["panels"])
    skips_zeros = inputs > _FEW_INPUTS and costs.is_rectified(x)
    more = {"panels": panels, "pad": (0, 0, 0, 0), "skips_zeros": skips_zeros, "per_word": 1}
    return using(direct, padded_for(value, x), packed(weights, panels), **more)


def _select_gemv(value: Value, per_word: int, flops: int, threads: int) -> Value:
    x, weights = value.operands[:2]
    outputs, inputs = weights.shape[:2]
    sharing = threads if weights.size > _WORTH_SHARING else 1
    widest = ceil_div(outputs, round_up(ceil_div(outputs, _GEMV_WIDTH), sharing))
    panels = Panels.of(weights, 1, max(widest, tile_width()))
    if per_word > 1:
        return narrow_gemv(value, per_word, panels, flops=flops)
    matrix = reshape(weights, (outputs, inputs))
    is_packed = matrix.op is not permuted or weights.is_constant  # Or it costs more than this.
    weights = packed(weights, panels) if is_packed else matrix.operands[0]
    more = {"panels": panels, "is_packed": is_packed, "per_word": 1, "flops": flops}
    return computed_by(gemv, value, padded_for(value, x), weights, **more)


def _is_worth_narrowing(value: Value, per_word: int, threads: int) -> bool:
    """Winograd would amplify the rounding of bf16, and in float32 it may be faster."""
    plain = _unstrided(value) if _is_worth_unstriding(value, threads) else value
    return costs.narrow(value, per_word, threads) < costs.cheapest(plain, threads).cost


def _merge_narrow_groups(value: Value) -> Value:
    """Fill the vectors: several groups become one, with zero weights between them."""
    x, weights, *epilogue = value.operands
    outputs, inputs, *kernel = weights.shape
    groups = value.attributes["groups"]
    fitting = core().lanes // (outputs // groups)
    count = max((n for n in range(1, fitting + 1) if groups % n == 0), default=1)
    if count == 1:
        return value
    weights = reshape(
        weights, (groups // count, count, outputs // groups, 1, inputs * math.prod(kernel))
    )
    diagonal = scale_shift(weights, constant(np.eye(count).reshape(1, count, 1, count, 1)))
    weights = reshape(diagonal, (outputs, count * inputs, *kernel))
    return value.replace(x, weights, *epilogue, groups=groups // count)


def _is_worth_unstriding(value: Value, threads: int) -> bool:
    attributes, kernel = value.attributes, value.operands[1].shape[2:]
    if (
        attributes["stride"] == (1, 1)
        or attributes["dilation"] != (1, 1)
        or attributes["groups"] > 1
    ):
        return False
    if any(size <= 2 * step for size, step in zip(kernel, attributes["stride"], strict=True)):
        return False
    rearranging = value.inputs[0].size * costs.REARRANGING
    new, old = (costs.cheapest(x, threads).cost for x in (_unstrided(value), value))
    return new + rearranging < old


def _unstrided(value: Value) -> Value:
    """Move each block of stride x stride pixels into channels, so that Winograd applies."""
    x, weights, *epilogue = value.operands
    stride, pads = value.attributes["stride"], value.attributes["pad"]
    taps = [ceil_div(weights.shape[2 + i], stride[i]) for i in (0, 1)]

    def to_depth(image: Value, before: tuple[int, ...], size: list[int]) -> Value:
        needed = [size[i] * stride[i] - before[i] for i in (0, 1)]
        image = take(image, {1 + i: range(min(needed[i], image.shape[1 + i])) for i in (0, 1)})
        image = pad(image, {1 + i: (before[i], needed[i] - image.shape[1 + i]) for i in (0, 1)})
        count, *_, channels = image.shape
        image = reshape(image, (count, size[0], stride[0], size[1], stride[1] * channels))
        image = permute(image, (0, 1, 3, 2, 4))
        return reshape(image, (count, *size, math.prod(stride) * channels))

    x = to_depth(x, pads, [value.shape[1 + i] + taps[i] - 1 for i in (0, 1)])
    weights = permute(to_depth(permute(weights, (0, 2, 3, 1)), (0, 0), taps), (0, 3, 1, 2))
    return value.replace(x, weights, *epilogue, stride=(1, 1), pad=(0, 0, 0, 0))


def _select_sum(parts: list[Value], flops: int, target: Target) -> Value:
    """Each convolution takes the sum of those before it as its residual."""
    share = flops // len(parts)
    total = _select_conv(parts[0], share, target)
    for part in parts[1:]:
        total = _select_conv(part.replace(*part.operands[:RESIDUAL], total, None), share, target)
    return total


def _is_worth_tiling(value: Value, parts: list[Value], target: Target) -> bool:
    tiling = sum(x.size for part in parts for x in part.inputs) * costs.TILING
    old, *new = (costs.cheapest(x, target.threads).cost for x in (value, *parts))
    return sum(new) + tiling < old
