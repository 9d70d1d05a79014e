"""What each way of computing a convolution takes, where one vector multiply-add takes 1."""

import math
from typing import NamedTuple

from hybridnet.cpu.steps import core
from hybridnet.cpu.winograd import patch_count
from hybridnet.graph import Value
from hybridnet.plan.chains import chain
from hybridnet.primitives.movement import joined, padded
from hybridnet.primitives.pooling import pool
from hybridnet.primitives.reduction import lrn
from hybridnet.primitives.regions import roi_pool
from hybridnet.rounding import ceil_div

REARRANGING = 2  # Moving one value into a channel of its own.
TILING = 3  # Gathering one value of a weight gradient's tiles, and reading it again.
# Bringing one vector of weights from memory, which arithmetic can overlap: alone, and in company.
_FETCH, _SHARED_FETCH = 22, 32
_TRANSFORM = 12  # Transforming one vector of a Winograd patch, in or out.
_NARROWING = 4  # Rounding one vector to bf16 or to bytes.
_RECTIFIED_DENSITY = 0.7  # The share of the products that a tile cannot skip after a ReLU.


class Method(NamedTuple):
    cost: float
    side: int  # Of a Winograd patch; 0 for direct.


def cheapest(value: Value, threads: int) -> Method:
    """In float32."""
    attributes, (_, inputs, height, width) = value.attributes, value.operands[1].shape
    density = _RECTIFIED_DENSITY if is_rectified(value.operands[0]) else 1
    pixels = math.prod(value.shape[:3])
    methods = [Method(_products(value, pixels * density, height * width, threads), 0)]
    if height == width and attributes["stride"] == attributes["dilation"] == (1, 1):
        vectors = ceil_div(attributes["groups"] * inputs, core().lanes) + _out_vectors(value)
        for side, out_side in core().winograd_shapes:
            if side - out_side + 1 == height:
                patches = patch_count(value.shape, out_side)
                transforms = patches * side**2 * vectors * _TRANSFORM
                methods.append(
                    Method(_products(value, patches, side**2, threads) + transforms, side)
                )
    return min(methods)


def narrow(value: Value, per_word: int, threads: int) -> float:
    """Direct, with that many inputs in a word."""
    x, (_, inputs, height, width) = value.operands[0], value.operands[1].shape
    products = _products(value, math.prod(value.shape[:3]), height * width, threads)
    narrowing = x.size / min(x.shape[3], core().lanes) * _NARROWING
    return float(products * ceil_div(inputs, per_word) / inputs + narrowing)


def is_rectified(x: Value, depth: int = 8) -> bool:
    """Whether the values come from a ReLU, through ops that keep zeros."""
    if x.op is None or depth == 0:
        return False
    if x.op.view or x.op in (joined, padded, pool, roi_pool, lrn):
        return is_rectified(x.operands[0], depth - 1)
    if x.op is chain:
        return ("low", 0) in x.attributes["links"][-1].attributes
    return x.attributes.get("low") == 0


def _products(value: Value, rows: float, taps: int, threads: int) -> float:
    weights = value.operands[1]
    fetching = _FETCH if threads == 1 else _SHARED_FETCH
    preparing = 0 if weights.is_constant else _TRANSFORM  # They are laid out again on every pass.
    return float(taps * weights.shape[1] * _out_vectors(value) * (max(rows, fetching) + preparing))


def _out_vectors(value: Value) -> int:
    groups: int = value.attributes["groups"]
    return groups * ceil_div(value.shape[3] // groups, core().lanes)
