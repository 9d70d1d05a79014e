"""What follows a convolution's products: + bias + residual, then a leaky slope or else a clamp.

The operands are out, x, weights, bias, residual and slope.
"""

from typing import NamedTuple

from hybridnet.cuda.elementwise import clamp, leak
from hybridnet.cuda.language import (
    ZEROS,
    Float,
    Operands,
    Quad,
    add4,
    device_function,
    float32,
    int32,
    load4,
    store4,
)
from hybridnet.cuda.steps import are_aligned
from hybridnet.plan.views import Call


class Epilogue(NamedTuple):
    has_bias: bool
    has_residual: bool
    has_slope: bool
    low: Float
    high: Float
    channels: int
    out_pitch: int
    is_aligned: bool  # Every four channels of a run start on a multiple of 16 bytes.

    @classmethod
    def of(cls, call: Call, run: int) -> "Epilogue":
        """The kernel takes channels in fours from each multiple of ``run``."""
        (bias, residual, slope), attributes = call.operands[2:], call.value.attributes
        channels, pitch = call.out.shape[3], call.out.strides[2]
        return cls(
            bias is not None,
            residual is not None,
            slope is not None,
            float32(attributes["low"]),
            float32(attributes["high"]),
            channels,
            pitch,
            are_aligned([call.out, bias, residual, slope], run, pitch),
        )


@device_function
def finish(operands: Operands, e: Epilogue, pixel: int, channel: int, x: Float) -> None:
    if e.has_bias:
        x += operands[3][channel]
    if e.has_residual:
        x += operands[4][int32(pixel * e.channels + channel)]
    x = leak(x, operands[5][channel]) if e.has_slope else clamp(x, e.low, e.high)
    operands[0][int32(pixel * e.out_pitch + channel)] = x


# The output may be the residual, so the compiler moves no load above a store. Kernels that finish
# several aligned quads call these three themselves, all the loads first.


@device_function
def bias_and_slope(operands: Operands, e: Epilogue, channel: int) -> tuple[Quad, Quad]:
    bias = load4(operands[3], channel) if e.has_bias else ZEROS
    return bias, load4(operands[5], channel) if e.has_slope else ZEROS


@device_function
def residual_of(operands: Operands, e: Epilogue, pixel: int, channel: int) -> Quad:
    return load4(operands[4], pixel * e.channels + channel) if e.has_residual else ZEROS


@device_function
def store_activated(
    operands: Operands, e: Epilogue, pixel: int, channel: int, x: Quad, terms: tuple[Quad, Quad]
) -> None:
    x, s = add4(x, terms[0]), terms[1]
    if e.has_slope:
        x = leak(x[0], s[0]), leak(x[1], s[1]), leak(x[2], s[2]), leak(x[3], s[3])
    else:
        a, b = clamp(x[0], e.low, e.high), clamp(x[1], e.low, e.high)
        x = a, b, clamp(x[2], e.low, e.high), clamp(x[3], e.low, e.high)
    store4(operands[0], pixel * e.out_pitch + channel, x)


@device_function
def finish4(operands: Operands, e: Epilogue, pixel: int, channel: int, count: int, x: Quad) -> None:
    """Finish up to four neighbouring channels."""
    if e.is_aligned:
        x = add4(x, residual_of(operands, e, pixel, channel))
        store_activated(operands, e, pixel, channel, x, bias_and_slope(operands, e, channel))
    else:
        for i in range(4):
            if i < count:
                finish(operands, e, pixel, channel + i, x[i])
