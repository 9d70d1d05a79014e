"""Convolutions in bf16 and int8, on the kernels that float32 uses.

Only the operands of the products are narrow. Sums, residuals and all other layers stay float32.
"""

import math
from typing import Any

import numpy as np

from hybridnet.cpu.convolution import depthwise, direct, gemv
from hybridnet.cpu.narrow import BF16, SIGNED_BYTES, Narrowing, narrow, narrowed
from hybridnet.cpu.packing import Panels, pack, tile_width
from hybridnet.cpu.steps import core
from hybridnet.graph import Graph, IsPrivate, Value
from hybridnet.plan.lowering import computed_by, padded_for
from hybridnet.primitives.convolution import RESIDUAL, conv, linear
from hybridnet.primitives.elementwise import absolute, clamp, divide, scale_shift
from hybridnet.primitives.indexing import gathered
from hybridnet.primitives.movement import concat, joined, permute, reshape
from hybridnet.primitives.reduction import sum_over, top_k

_FEW_PRODUCTS = 64
_EARLY = 4  # Convolutions on the way from the input: a ResNet's stem and first block.
_MOST_BYTE_PRODUCTS = 2**31 // (255 * 127)  # Any more could overflow a sum.
_SHIFTER = 1.5 * 2**23  # Adding it rounds a float to a whole number.


def early_short_sums(graph: Graph) -> set[Value]:
    """Return the convolutions that stay float32 under bf16.

    They gain least, since they wait for memory, and later ones can amplify their rounding a
    hundredfold.
    """
    depths: dict[Value, int] = {}
    for x in graph.order:
        depths[x] = (x.op in (conv, linear)) + max((depths.get(y, 0) for y in x.inputs), default=0)
    early = (x for x, depth in depths.items() if x.op in (conv, linear) and depth <= _EARLY)
    return {x for x in early if math.prod(x.operands[1].shape[1:]) <= _FEW_PRODUCTS}


def per_word_for(value: Value, precision: str) -> int:
    """Return how many of a convolution's inputs a word could hold."""
    weights, count = value.operands[1], 1
    if precision == "bf16":
        count = BF16.per_word
    elif "reach" in value.attributes and weights.size <= _MOST_BYTE_PRODUCTS * weights.shape[0]:
        count = SIGNED_BYTES.per_word
    splits_words = value.attributes["groups"] > 1 and weights.shape[1] % count
    return count if weights.is_constant and not splits_words else 1


def narrow_direct(value: Value, per_word: int, **more: Any) -> Value:
    (x, weights, bias), groups = value.operands[:3], value.attributes["groups"]
    weights, step = permute(weights, (0, 2, 3, 1)), None
    if per_word == BF16.per_word:
        x, weights = padded_for(value, narrow(x, BF16)), narrow(weights, BF16)
    else:
        peak, is_signed = value.attributes["reach"]
        shift = 128 if is_signed else 0  # The instruction takes unsigned inputs.
        to = Narrowing(per_word, (255 - shift) / peak, shift, 0, 255)
        weights, step = _in_steps(weights)
        step = scale_shift(step, 1 / to.scale)
        if is_signed:  # Zero is not a zero byte, so the padding comes first.
            x = narrow(padded_for(value, x), to)
            excess = scale_shift(reshape(sum_over(weights, (1, 2, 3)), step.shape), step)
            bias = scale_shift(excess, -shift, bias or 0)
        else:
            x = padded_for(value, narrow(x, to))
        weights = narrow(weights, SIGNED_BYTES)
    weights = permute(weights, (0, 3, 1, 2))
    panels = Panels.of(weights, groups, tile_width())
    weights = pack(weights, panels=panels, shape=(panels.size,))
    more |= {"panels": panels, "pad": (0, 0, 0, 0), "skips_zeros": False, "per_word": per_word}
    chosen = computed_by(direct, value, x, weights, **more)
    return chosen.replace(x, weights, bias, *chosen.operands[RESIDUAL:], step)


def narrow_gemv(value: Value, per_word: int, panels: Panels, **more: Any) -> Value:
    """It waits for its weights alone, so the input stays float32."""
    (x, weights), step = value.operands[:2], None
    if per_word != BF16.per_word:
        weights, step = _in_steps(weights)
    vectors = (panels.size // core().lanes, core().lanes)
    weights = pack(weights, panels=panels, shape=vectors)
    weights = narrow(weights, BF16 if step is None else SIGNED_BYTES)
    more |= {"panels": panels, "per_word": per_word, "is_packed": True}
    chosen = computed_by(gemv, value, padded_for(value, x), weights, **more)
    return chosen.replace(*chosen.operands, step)


def _in_steps(weights: Value) -> tuple[Value, Value]:
    """Return whole numbers from -127 to 127, and what 1 stands for in each output's weights."""
    rows = reshape(weights, (weights.shape[0], weights.size // weights.shape[0]))
    sizes = absolute(rows)
    largest = gathered(sizes, top_k(sizes, axis=1, count=1), axis=1)
    step = clamp(scale_shift(largest, 1 / 127), low=float(np.finfo(np.float32).tiny))
    whole = scale_shift(scale_shift(divide(rows, step), 1, _SHIFTER), 1, -_SHIFTER)
    return reshape(whole, weights.shape), reshape(step, weights.shape[:1])


def narrow_at_source(value: Value, is_private: IsPrivate) -> Value:
    """Let a convolution write narrow values itself, if nothing reads its floats."""
    if value.op is not narrowed or not is_private(value.inputs[0]):
        return value
    x, to = value.inputs[0], value.attributes["narrowing"]
    if x.op is joined and all(part.shape[3] % to.per_word == 0 for part in x.operands):
        parts = [narrow_at_source(narrow(part, to), is_private) for part in x.operands]
        return concat(parts, x.attributes["axis"])
    rounds_in_registers = x.op is depthwise and "formula" not in x.attributes
    if rounds_in_registers or (x.op is direct and not _splits_words(x, to.per_word)):
        return x.replace(**value.attributes)
    return value


def _splits_words(convolution: Value, per_word: int) -> bool:
    panels = convolution.attributes["panels"]
    return bool(panels.groups > 1 and panels.outputs % per_word)
