"""The convolutions that are too narrow for tiles: a few outputs to a group, or a few pixels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.epilogue import Epilogue, finish
from hybridnet.cuda.language import (
    THREADS,
    ZERO,
    Divisor,
    Kernel,
    Operands,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    load4,
    specialised,
)
from hybridnet.cuda.reduction import gather
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.window import Window, corner_of, is_inside, offset_of
from hybridnet.plan.lowering import ceil_div, convolution_op, window_of
from hybridnet.plan.schedule import Call

depthwise = convolution_op("depthwise")
gemv = convolution_op("gemv")

_WARP = 32


class Depthwise(NamedTuple):
    total: int
    window: Window
    epilogue: Epilogue
    inputs: int  # Of one group, as are the outputs.
    outputs: Divisor


@device_function
def convolve_value(operands: Operands, p: Depthwise, index: int) -> None:
    """A thread for each output value, with weights as (height, width, inputs, all outputs)."""
    w, total = p.window, ZERO
    pixel, channel = divide(index, w.out_channels)
    image, top, left = corner_of(w, pixel)
    first_input = divide(channel, p.outputs)[0] * p.inputs
    for row in range(w.kernel[0]):
        for column in range(w.kernel[1]):
            y, x = int32(top + row * w.dilation[0]), int32(left + column * w.dilation[1])
            if is_inside(w, y, x):
                at = offset_of(w, image, y, x, first_input)
                tap = (row * w.kernel[1] + column) * p.inputs
                for i in range(p.inputs):
                    weight = operands[2][int32((tap + i) * w.out_channels.value + channel)]
                    total += operands[1][int32(at + i)] * weight
    finish(operands, p.epilogue, pixel, channel, total)


@kernel(depthwise)
def _depthwise(call: Call, setting: Setting) -> Iterator[Launch]:
    window, groups = Window.of(window_of(call)), call.value.attributes["groups"]
    inputs, outputs = window.channels // groups, Divisor.of(call.out.shape[3] // groups)
    sizes = Depthwise(call.value.size, window, Epilogue.of(call), inputs, outputs)
    yield setting.for_each(convolve_value, [call.out, *call.operands], sizes)


class Gemv(NamedTuple):
    total: int
    epilogue: Epilogue
    depth: int
    outputs: Divisor


@specialised
def dot_products() -> Kernel:
    """A warp for each output value. Memory is the limit, and each weight is read once a pixel."""

    def dot_product(operands: Operands, p: Gemv) -> None:
        parts = cuda.shared.array(THREADS, float32)
        index, thread, total = int32(cuda.grid(1) // _WARP), cuda.threadIdx.x, ZERO
        pixel, channel = divide(index, p.outputs)
        for k in range(thread % _WARP * 4, p.depth if index < p.total else 0, _WARP * 4):
            a, b = (
                load4(operands[1], pixel * p.depth + k),
                load4(operands[2], channel * p.depth + k),
            )
            total = total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
        parts[thread] = total
        cuda.syncthreads()
        if thread % _WARP == 0 and index < p.total:
            finish(operands, p.epilogue, pixel, channel, gather(parts, thread, _WARP, True))

    return dot_product


@kernel(gemv)
def _gemv(call: Call, setting: Setting) -> Iterator[Launch]:
    outputs, *window = call.value.operands[1].shape
    sizes = Gemv(call.value.size, Epilogue.of(call), math.prod(window), Divisor.of(outputs))
    blocks = ceil_div(sizes.total * _WARP, THREADS)
    yield Launch(dot_products(), blocks, [call.out, *call.operands], sizes)
