"""Response normalisation across channels, and the sums over windows that its gradient takes."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import (
    ZERO,
    ZEROS,
    Divisor,
    Float,
    Operands,
    Quad,
    device_function,
    divide,
    float32,
    int32,
    load4,
    store4,
)
from hybridnet.cuda.steps import Launch, Setting, are_aligned, kernel
from hybridnet.plan.backend import backend_op
from hybridnet.plan.views import Call
from hybridnet.primitives import reduction

# Neighbours read each other's values, so unlike the CPU's it cannot work in place.
separate_lrn = backend_op("lrn")


class ResponseNorm(NamedTuple):
    total: int
    channels: Divisor
    reach: int
    alpha: Float
    beta: Float
    k: Float
    only_sums: bool  # Of the values themselves, not of their squares.


@device_function
def normalised(p: ResponseNorm, x: Float, total: Float) -> Float:
    """The base is positive, so a general power would only be slower."""
    return total if p.only_sums else x * language.exp(-p.beta * language.log(p.k + p.alpha * total))


@device_function
def normalise_response(operands: Operands, p: ResponseNorm, index: int) -> None:
    out, x = operands
    channel, total = divide(index, p.channels)[1], ZERO
    for i in range(-min(p.reach, channel), min(p.reach + 1, p.channels.value - channel)):
        total += x[index + i] if p.only_sums else x[index + i] * x[index + i]
    out[index] = normalised(p, x[index], total)


@device_function
def terms_of(p: ResponseNorm, x: Quad) -> Quad:
    return x if p.only_sums else (x[0] * x[0], x[1] * x[1], x[2] * x[2], x[3] * x[3])


@device_function
def normalise_four(operands: Operands, p: ResponseNorm, index: int) -> None:
    """For the window of five that nearly every net has."""
    (out, x), at = operands, int32(4 * index)
    channel, own = divide(at, p.channels)[1], load4(x, at)
    before = terms_of(p, load4(x, at - 4) if channel > 0 else ZEROS)
    after = terms_of(p, load4(x, at + 4) if channel + 4 < p.channels.value else ZEROS)
    a, b, c, d = terms_of(p, own)
    first = normalised(p, own[0], before[2] + before[3] + (a + b + c))
    second = normalised(p, own[1], before[3] + (a + b + c + d))
    third = normalised(p, own[2], a + b + c + d + after[0])
    store4(out, at, (first, second, third, normalised(p, own[3], b + c + d + after[0] + after[1])))


@kernel(separate_lrn, reduction.window_sum)
def _lrn(call: Call, setting: Setting) -> Iterator[Launch]:
    attributes, operands = call.value.attributes, [call.out, *call.operands]
    alpha, beta, k = (float32(attributes.get(key, 0)) for key in ("alpha", "beta", "k"))
    channels, reach = Divisor.of(call.out.shape[-1]), attributes["window"] // 2
    only_sums = call.value.op is reduction.window_sum
    width = 4 if reach == 2 and are_aligned(operands, channels.value) else 1
    parameters = ResponseNorm(call.value.size // width, channels, reach, alpha, beta, k, only_sums)
    yield setting.for_each(
        normalise_four if width == 4 else normalise_response, operands, parameters
    )
