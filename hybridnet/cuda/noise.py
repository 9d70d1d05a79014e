"""Random values."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.language import Operands, device_function, float32, int32
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.plan.schedule import Call
from hybridnet.primitives import noise

_FIRST, _SECOND = noise.MULTIPLIERS
_HALF, _UNIT = float32(0.5), float32(2**-23)


class Noise(NamedTuple):
    total: int
    salt: int


@device_function
def scrambled(bits: int) -> int:
    """The masks make the shifts those of an unsigned number."""
    bits = int32(bits)
    bits = int32((bits ^ (bits >> 16 & 0xFFFF)) * _FIRST)
    bits = int32((bits ^ (bits >> 13 & 0x7FFFF)) * _SECOND)
    return int32(bits ^ (bits >> 16 & 0xFFFF))


@device_function
def draw_value(operands: Operands, p: Noise, index: int) -> None:
    out, seed = operands
    bits = scrambled(scrambled(scrambled(index + p.salt) + int32(seed[0])) + int32(seed[1]))
    out[index] = (float32(int32(bits >> 9 & 0x7FFFFF)) + _HALF) * _UNIT


@kernel(noise.uniform)
def _uniform(call: Call, setting: Setting) -> Iterator[Launch]:
    parameters = Noise(call.value.size, call.value.attributes["salt"])
    yield setting.for_each(draw_value, [call.out, *call.operands], parameters)
