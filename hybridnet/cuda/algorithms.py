"""Choosing how to compute each convolution, from its shapes and the precision alone."""

import math

from hybridnet.cuda import winograd
from hybridnet.cuda.convolution import depthwise, gemv
from hybridnet.cuda.elementwise import rounded_to_tf32
from hybridnet.cuda.implicit_gemm import implicit_gemm
from hybridnet.cuda.normalisation import separate_lrn
from hybridnet.cuda.packing import in_bf16_pairs, in_fours
from hybridnet.cuda.reduction import longest_sum
from hybridnet.cuda.steps import MOST_VALUES
from hybridnet.cuda.tile import PAIRED
from hybridnet.graph import Value
from hybridnet.plan.backend import Target
from hybridnet.plan.lowering import as_line_sums, computed_by, linear_as_conv, with_table
from hybridnet.primitives.convolution import conv, linear
from hybridnet.primitives.elementwise import standardised
from hybridnet.primitives.indexing import resampled
from hybridnet.primitives.movement import permute
from hybridnet.primitives.reduction import lrn, reduce_sum, softmax_gradient

_FEW_OUTPUTS = 8  # In a group. Any more, and a tile that is mostly empty is still faster.
_DEEPEST_SERIAL = 1024  # Products that one thread adds up alone; a weight gradient has more.
_FEW_PIXELS = 4
_FEWEST_PATCHES = 32  # Any fewer, and reading Winograd's larger weights takes the time saved.
_FEWEST_PRODUCTS = 28  # For each value that Winograd transforms.
_FEWEST_USES = 512  # Of each activation that is paired beforehand.
_WORTH_A_LAUNCH = 1.5e9  # Products.


def select(value: Value, target: Target) -> Value:
    if value.op is linear:
        return linear_as_conv(value, lambda pointwise: select(pointwise, target))
    if value.op is conv:
        return _select_conv(value, target.precision)
    if value.op is lrn:
        return separate_lrn(*value.operands, **value.attributes, shape=value.shape)
    if value.op is reduce_sum:
        return as_line_sums(value, longest_sum)
    if value.op is softmax_gradient:
        dy, y = value.operands
        mean = reduce_sum(dy, y, None, None, axes=(value.attributes["axis"],))
        return standardised(dy, select(mean, target), y)
    if value.op is resampled:
        return with_table(value)
    return value


def _select_conv(value: Value, precision: str) -> Value:
    (x, weights), groups = value.operands[:2], value.attributes["groups"]
    outputs, _, *kernel = weights.shape
    if precision == "fp32" and _suits_winograd(value):
        return winograd.by_transforms(value, lambda product: _select_conv(product, precision))
    if (
        groups > 1
        and outputs // groups <= _FEW_OUTPUTS
        and weights.size <= _DEEPEST_SERIAL * outputs
    ):
        return computed_by(depthwise, value, x, permute(weights, (2, 3, 1, 0)))
    x, weights = in_fours(x, groups), in_fours(permute(weights, (0, 2, 3, 1)), 1)
    is_dense = kernel == [1, 1] and groups == 1 and x.shape[:3] == value.shape[:3]
    if is_dense and not any(value.attributes["pad"]) and value.size <= _FEW_PIXELS * outputs:
        # Rounding weights that change would take longer than reading them once.
        is_bf16 = precision == "bf16" and weights.is_constant
        weights = in_bf16_pairs(weights, 1) if is_bf16 else weights
        return computed_by(gemv, value, x, weights, is_bf16=is_bf16)
    if precision == "tf32":
        weights = rounded_to_tf32(weights, shape=weights.shape)
    elif precision == "bf16":
        weights = in_bf16_pairs(weights, 1)
        if _suits_pairing(value):
            x, precision = in_bf16_pairs(x, 3), PAIRED
    return computed_by(implicit_gemm, value, x, weights, precision=precision)


def _suits_pairing(value: Value) -> bool:
    """Whether activations are loaded so often that a pass to halve them first pays."""
    x, weights = value.operands[:2]
    products = value.size * math.prod(weights.shape[1:])
    is_reread = products >= _FEWEST_USES * x.size and weights.shape[2:] != (1, 1)
    return bool(weights.shape[1] % 16 == 0 and is_reread and products >= _WORTH_A_LAUNCH)


def _suits_winograd(value: Value) -> bool:
    """Only float32 gains: tensor cores wait for memory, and their rounding would be amplified."""
    attributes, (outputs, inputs, *kernel) = value.attributes, value.operands[1].shape
    if kernel != [3, 3] or not attributes["stride"] == attributes["dilation"] == (1, 1):
        return False
    patches, channels = math.prod(winograd.patch_grid(value.shape)), inputs * attributes["groups"]
    largest = patches * winograd.AREA * (max(channels, outputs) + 4 * attributes["groups"])
    is_wide = inputs * outputs >= _FEWEST_PRODUCTS * (channels + outputs)
    return bool(is_wide and patches >= _FEWEST_PATCHES and largest <= MOST_VALUES)
