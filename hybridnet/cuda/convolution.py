"""The convolutions that are too narrow for tiles: a few outputs to a group, or a few pixels."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.epilogue import Epilogue, bias_and_slope, finish, residual_of, store_activated
from hybridnet.cuda.language import (
    THREADS,
    VECTOR_ALIGNMENT,
    WARP,
    ZERO,
    ZEROS,
    Divisor,
    Float,
    Kernel,
    Operands,
    Quad,
    add4,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    load4,
    specialised,
    store4,
)
from hybridnet.cuda.packing import paired_with, unpair4
from hybridnet.cuda.reduction import gather
from hybridnet.cuda.steps import Launch, Setting, are_aligned, kernel
from hybridnet.cuda.window import Window, corner_of, is_inside, offset_of
from hybridnet.plan.lowering import convolution_op, window_of
from hybridnet.plan.views import Call
from hybridnet.rounding import ceil_div

depthwise = convolution_op("depthwise")
gemv = convolution_op("gemv")

_STRIP = 4  # Pixels.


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


class Strips(NamedTuple):
    total: int
    window: Window
    epilogue: Epilogue
    strips_down: Divisor


@specialised
def depthwise_3x3(stride: int) -> Kernel:
    """A thread has four channels of a few pixels, one above another, which share their loads."""
    lines = (_STRIP - 1) * stride + 3
    sum_count, input_count = 4 * _STRIP, 4 * lines

    def convolve_strip(operands: Operands, p: Strips) -> None:
        sums = cuda.local.array(sum_count, float32, VECTOR_ALIGNMENT)
        inputs = cuda.local.array(input_count, float32, VECTOR_ALIGNMENT)
        w, e, index = p.window, p.epilogue, int32(cuda.grid(1))
        if index >= p.total:
            return
        rest, channel = divide(int32(4 * index), w.out_channels)
        rest, column = divide(rest, w.out_width)
        image, strip = divide(rest, p.strips_down)
        row, width = int32(strip * _STRIP), w.out_width.value
        pixel = int32((image * w.out_height.value + row) * width + column)
        count = int32(w.out_height.value - row)
        for i in range(_STRIP):
            nearest = pixel + min(i, count - 1) * width
            store4(sums, 4 * i, residual_of(operands, e, nearest, channel))
        for across in range(3):
            x = int32(column * stride - w.pad[1] + across)
            for line in range(lines):
                y = int32(row * stride - w.pad[0] + line)
                at = offset_of(w, image, y, x, channel)
                store4(inputs, 4 * line, load4(operands[1], at) if is_inside(w, y, x) else ZEROS)
            for down in range(3):
                b = load4(operands[2], (3 * down + across) * w.channels + channel)
                for i in range(_STRIP):
                    a = load4(inputs, 4 * (i * stride + down))
                    products = a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]
                    store4(sums, 4 * i, add4(load4(sums, 4 * i), products))
        terms = bias_and_slope(operands, e, channel)
        for i in range(_STRIP):
            if i < count:
                store_activated(operands, e, pixel + i * width, channel, load4(sums, 4 * i), terms)

    return convolve_strip


@kernel(depthwise)
def _depthwise(call: Call, setting: Setting) -> Iterator[Launch]:
    w, groups = Window.of(window_of(call)), call.value.attributes["groups"]
    batch, height, width, channels = call.out.shape
    operands, epilogue = [call.out, *call.operands], Epilogue.of(call, channels)
    is_usual = (w.kernel, w.dilation) == ((3, 3), (1, 1)) and w.stride in ((1, 1), (2, 2))
    takes_quads = groups == w.channels == channels and epilogue.is_aligned and are_aligned(operands)
    if is_usual and takes_quads:
        down = ceil_div(height, _STRIP)
        strips = Strips(batch * down * width * channels // 4, w, epilogue, Divisor.of(down))
        yield Launch(depthwise_3x3(w.stride[0]), ceil_div(strips.total, THREADS), operands, strips)
    else:
        outputs = Divisor.of(channels // groups)
        sizes = Depthwise(call.value.size, w, epilogue, w.channels // groups, outputs)
        yield setting.for_each(convolve_value, operands, sizes)


class Gemv(NamedTuple):
    total: int
    epilogue: Epilogue
    depth: int
    words: int  # Of one output's weights.
    outputs: Divisor


@device_function
def add_products(total: Float, a: Quad, b: Quad) -> Float:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@specialised
def dot_products(is_bf16: bool) -> Kernel:
    """A warp for each output value. Memory is the limit, and each weight is read once a pixel."""

    def dot_product(operands: Operands, p: Gemv) -> None:
        parts = cuda.shared.array(THREADS, float32)
        index, thread, total = int32(cuda.grid(1) // WARP), cuda.threadIdx.x, ZERO
        pixel, channel = divide(index, p.outputs)
        for word in range(thread % WARP * 4, p.words if index < p.total else 0, WARP * 4):
            b = load4(operands[2], channel * p.words + word)
            if is_bf16:
                a, weights = paired_with(operands[1], pixel, p.depth, word), unpair4(b)
                total = add_products(add_products(total, a[0], weights[0]), a[1], weights[1])
            else:
                total = add_products(total, load4(operands[1], pixel * p.depth + word), b)
        parts[thread] = total
        cuda.syncthreads()
        if thread % WARP == 0 and index < p.total:
            finish(operands, p.epilogue, pixel, channel, gather(parts, thread, WARP, True))

    return dot_product


@kernel(gemv)
def _gemv(call: Call, setting: Setting) -> Iterator[Launch]:
    (x, weights), outputs = call.value.operands[:2], call.out.shape[3]
    epilogue, words = Epilogue.of(call, outputs), weights.size // outputs
    sizes = Gemv(call.value.size, epilogue, x.shape[3], words, Divisor.of(outputs))
    blocks, is_bf16 = ceil_div(sizes.total * WARP, THREADS), call.value.attributes["is_bf16"]
    yield Launch(dot_products(is_bf16), blocks, [call.out, *call.operands], sizes)
