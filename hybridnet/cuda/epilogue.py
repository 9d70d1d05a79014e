"""What follows a convolution's products: + bias + residual, then a leaky slope or else a clamp.

The operands are out, x, weights, bias, residual and slope.
"""

from typing import NamedTuple

from hybridnet.cuda.elementwise import clamp, leak
from hybridnet.cuda.language import (
    ZERO,
    Float,
    Operands,
    Quad,
    device_function,
    float32,
    int32,
    load4,
    store4,
)
from hybridnet.cuda.steps import place_of
from hybridnet.plan.schedule import Call

_ZEROS = (ZERO, ZERO, ZERO, ZERO)


class Epilogue(NamedTuple):
    has_bias: bool
    has_residual: bool
    has_slope: bool
    low: Float
    high: Float
    channels: int
    out_pitch: int
    is_aligned: bool  # Every four channels of a group start on a multiple of 16 bytes.

    @classmethod
    def of(cls, call: Call) -> "Epilogue":
        (bias, residual, slope), attributes = call.operands[2:], call.value.attributes
        channels, pitch = call.out.shape[3], call.out.strides[2]
        starts = (place_of(x)[1] for x in (call.out, bias, residual, slope))
        return cls(
            bias is not None,
            residual is not None,
            slope is not None,
            float32(attributes["low"]),
            float32(attributes["high"]),
            channels,
            pitch,
            all(n % 4 == 0 for n in (channels // attributes["groups"], pitch, *starts)),
        )


@device_function
def activate(e: Epilogue, x: Float, slope: Float) -> Float:
    return leak(x, slope) if e.has_slope else clamp(x, e.low, e.high)


@device_function
def finish(operands: Operands, e: Epilogue, pixel: int, channel: int, x: Float) -> None:
    if e.has_bias:
        x += operands[3][channel]
    if e.has_residual:
        x += operands[4][int32(pixel * e.channels + channel)]
    slope = operands[5][channel] if e.has_slope else ZERO
    operands[0][int32(pixel * e.out_pitch + channel)] = activate(e, x, slope)


@device_function
def add4(a: Quad, b: Quad) -> Quad:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@device_function
def finish4(operands: Operands, e: Epilogue, pixel: int, channel: int, count: int, x: Quad) -> None:
    """Finish up to four neighbouring channels."""
    if not e.is_aligned:
        for i in range(4):
            if i < count:
                finish(operands, e, pixel, channel + i, x[i])
        return
    if e.has_bias:
        x = add4(x, load4(operands[3], channel))
    if e.has_residual:
        x = add4(x, load4(operands[4], pixel * e.channels + channel))
    s = load4(operands[5], channel) if e.has_slope else _ZEROS
    a, b = activate(e, x[0], s[0]), activate(e, x[1], s[1])
    c, d = activate(e, x[2], s[2]), activate(e, x[3], s[3])
    store4(operands[0], pixel * e.out_pitch + channel, (a, b, c, d))
