"""Recognising the functions that older opsets spell out, as their last step is recorded.

Equal expressions are one object, so a match is a test of identity. The earlier steps stay layers
with their own names, and a plan computes them only for a caller who asks.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.graph import Value
from hybridnet.layers.operators.declaring import number
from hybridnet.layers.statistics import Moments, inverse_deviation
from hybridnet.primitives import elementwise as ew
from hybridnet.primitives.elementwise import UNBOUNDED, affine, scale_shift

_LONGEST_IDIOM = 8  # Steps. Without an end, a chain would take the square of its length.


class _Line(NamedTuple):
    """x * scale + shift"""

    x: Value
    scale: float = 1.0
    shift: float = 0.0


def _lines(y: Value) -> Iterator[_Line]:
    """Yield each way to write ``y`` as a line, from ever earlier values."""
    yield (line := _Line(y))
    for _ in range(_LONGEST_IDIOM):
        if line.x.op is not affine or line.x.attributes != UNBOUNDED:
            return
        x, *operands = line.x.operands
        scale, shift = (
            b if a is None else number(a) for a, b in zip(operands, (1, 0), strict=True)
        )
        if scale is None or shift is None:
            return
        yield (line := _Line(x, scale * line.scale, shift * line.scale + line.shift))


def _is_near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)


def _is_line(y: Value, x: Value, scale: float, shift: float) -> bool:
    return any(
        a.x is x and _is_near(a.scale, scale) and _is_near(a.shift, shift) for a in _lines(y)
    )


def rescaled(y: Value, factor: float) -> Value:
    """The factor may undo the one that a recognised function was left with."""
    *_, (x, scale, shift) = _lines(y)
    return x if not shift and _is_near(scale * factor, 1) else scale_shift(y, factor)


def gated_activation(a: Value, b: Value) -> Value | None:
    """Return ``a * b`` as a multiple of SiLU, GELU or HardSwish, if ``b`` is the gate of one."""
    *_, (gate, height, offset) = _lines(b)
    if gate.op not in (ew.sigmoid, ew.erf, affine):
        return None
    key, top = gate.operands[0], gate.attributes.get("high", 0)
    is_ramp = gate.attributes.get("low") == 0 < top < math.inf and len(gate.inputs) == 1
    for x, scale, _ in (line for line in _lines(a) if not line.shift):
        if gate.op is ew.sigmoid and not offset and key is x:
            return rescaled(ew.swish(x), scale * height)
        if gate.op is ew.erf and offset == height and _is_line(key, x, math.sqrt(0.5), 0):
            return rescaled(ew.gelu(x), 2 * scale * height)
        if is_ramp and not offset and _is_line(key, x, top / 6, top / 2):
            return rescaled(ew.hard_swish(x), top * scale * height)
    return None


def standardisation(centred: Value, deviation: Value) -> Value | None:
    """Return their quotient as LayerNorm records it, if they are what they are named."""
    if centred.op is not affine or deviation.op is not ew.power:
        return None
    x = centred.operands[0]
    if deviation.attributes["exponent"] != 0.5 or not x.shape == centred.shape != deviation.shape:
        return None
    moments = Moments.of(x, [axis for axis, size in enumerate(deviation.shape) if size == 1])
    if centred is scale_shift(x, 1, scale_shift(moments.mean, -1)):
        for variance, scale, eps in _lines(deviation.operands[0]):
            if variance is moments.variance and scale == 1:
                return ew.standardised(x, moments.mean, inverse_deviation(variance, eps))
    return None
