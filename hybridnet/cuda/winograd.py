"""Winograd's F(4x4, 3x3): a quarter of the multiplications, for five times the memory traffic.

Patches of 6 x 6 inputs and the kernels are transformed, multiplied as a pointwise convolution with
36 times the groups, and transformed back. The points are 0, ±A, ±B and infinity, as on the CPU.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hybridnet.cuda.epilogue import Epilogue, finish
from hybridnet.cuda.language import (
    THREADS,
    ZERO,
    Divisor,
    Float,
    Kernel,
    Operands,
    Pointer,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    specialised,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.window import Window, corner_of, is_inside, offset_of
from hybridnet.graph import Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import computed_by, convolution_op, window_of
from hybridnet.plan.views import Call
from hybridnet.primitives.convolution import conv, convolve
from hybridnet.rounding import ceil_div
from hybridnet.tensor import Shape

winograd_weights = backend_op("winograd_weights")
winograd_inputs = backend_op("winograd_inputs")
winograd_outputs = convolution_op("winograd_outputs")

SIDE, OUT_SIDE = 6, 4
AREA = SIDE * SIDE
_A, _B = float32(0.625), float32(1.5)
_AA, _BB = _A * _A, _B * _B


def patch_grid(out: Shape) -> tuple[int, int, int]:
    return out[0], ceil_div(out[1], OUT_SIDE), ceil_div(out[2], OUT_SIDE)


def by_transforms(original: Value, select: Callable[[Value], Value]) -> Value:
    """Replace a ``conv``. ``select`` chooses the kernel for the pointwise one in the middle."""
    (x, weights), attributes = original.operands[:2], original.attributes
    shape = (*patch_grid(original.shape), AREA * x.shape[3])
    x = winograd_inputs(x, shape=shape, stride=(OUT_SIDE, OUT_SIDE), pad=attributes["pad"])
    weights = winograd_weights(weights, shape=(AREA * weights.shape[0], weights.shape[1], 1, 1))
    product = select(convolve(x, weights, groups=AREA * attributes["groups"]))
    assert conv.flops is not None
    product = product.replace(flops=conv.flops(original))
    # The epilogue's operands keep their places, so the product also stands where weights would.
    return computed_by(winograd_outputs, original, product, product, flops=0)


@specialised
def transforming(
    transform: Callable[[Pointer, int, int], None],
    read: Callable[..., Float],
    write: Callable[..., None],
    side: int,
    new_side: int,
) -> Kernel:
    """A thread transforms the rows, and then the columns, of one channel of one patch."""

    def transform_patch(operands: Operands, p: Any) -> None:
        values, index = cuda.local.array(AREA, float32), int32(cuda.grid(1))
        if index >= p.total:
            return
        patch, channel = divide(index, p.channels)
        for row in range(side):
            for column in range(side):
                values[SIDE * row + column] = read(operands, p, patch, channel, row, column)
        for row in range(side):
            transform(values, SIDE * row, 1)
        for column in range(new_side):
            transform(values, column, SIDE)
        for row in range(new_side):
            for column in range(new_side):
                write(operands, p, patch, channel, row, column, values[SIDE * row + column])

    return transform_patch


def _launch(function: Kernel, call: Call, sizes: Any) -> Iterator[Launch]:
    yield Launch(function, ceil_div(sizes.total, THREADS), [call.out, *call.operands], sizes)


class Kernels(NamedTuple):
    """All the weights are one patch, with a channel for each pair of output and input."""

    total: int
    channels: Divisor


@device_function
def read_weight(
    operands: Operands, p: Kernels, _: int, channel: int, row: int, column: int
) -> Float:
    return operands[1][int32(9 * channel + 3 * row + column)]


@device_function
def transform_weights(x: Pointer, at: int, step: int) -> None:
    """Evaluate at each point, over the denominator of that point's Lagrange basis."""
    g0, g1, g2 = x[at], x[at + step], x[at + 2 * step]
    x[at], x[at + 5 * step] = g0 / (_AA * _BB), g2
    for i, point, other in ((1, _A, _BB), (3, _B, _AA)):
        square = point * point
        even, odd, denominator = g0 + square * g2, point * g1, (square + square) * (square - other)
        x[at + i * step] = (even + odd) / denominator
        x[at + (i + 1) * step] = (even - odd) / denominator


@device_function
def transformed_place(p: Any, patch: int, channel: int, row: int, column: int) -> int:
    return int32((patch * AREA + row * SIDE + column) * p.channels.value + channel)


@device_function
def write_transformed(
    operands: Operands, p: Any, patch: int, channel: int, row: int, column: int, x: Float
) -> None:
    operands[0][transformed_place(p, patch, channel, row, column)] = x


@kernel(winograd_weights)
def _weights(call: Call, setting: Setting) -> Iterator[Launch]:
    function = transforming(transform_weights, read_weight, write_transformed, 3, SIDE)
    total = call.value.size // AREA
    return _launch(function, call, Kernels(total, Divisor.of(total)))


class Inputs(NamedTuple):
    total: int
    channels: Divisor
    window: Window


@device_function
def read_input(
    operands: Operands, p: Inputs, patch: int, channel: int, row: int, column: int
) -> Float:
    image, top, left = corner_of(p.window, patch)
    at = offset_of(p.window, image, top + row, left + column, channel)
    return operands[1][at] if is_inside(p.window, top + row, left + column) else ZERO


@device_function
def transform_inputs(x: Pointer, at: int, step: int) -> None:
    """Each result's coefficients are those of the polynomial with roots at the other points."""
    d1, d2, d3, d4 = x[at + step], x[at + 2 * step], x[at + 3 * step], x[at + 4 * step]
    x[at] = _AA * _BB * x[at] - (_AA + _BB) * d2 + d4
    x[at + 5 * step] += _AA * _BB * d1 - (_AA + _BB) * d3
    for i, point, other in ((1, _A, _BB), (3, _B, _AA)):
        even, odd = d4 - other * d2, point * (d3 - other * d1)
        x[at + i * step], x[at + (i + 1) * step] = even + odd, even - odd


@kernel(winograd_inputs)
def _inputs(call: Call, setting: Setting) -> Iterator[Launch]:
    function = transforming(transform_inputs, read_input, write_transformed, SIDE, SIDE)
    window = Window.of(window_of(call))
    return _launch(
        function, call, Inputs(call.value.size // AREA, Divisor.of(window.channels), window)
    )


class Outputs(NamedTuple):
    total: int
    channels: Divisor
    epilogue: Epilogue
    patches_down: Divisor
    patches_across: Divisor
    height: int
    width: int


@device_function
def read_product(
    operands: Operands, p: Outputs, patch: int, channel: int, row: int, column: int
) -> Float:
    return operands[1][transformed_place(p, patch, channel, row, column)]


@device_function
def transform_products(x: Pointer, at: int, step: int) -> None:
    """Result i weighs each product by its point to the power of i."""
    m1, m2, m3, m4 = x[at + step], x[at + 2 * step], x[at + 3 * step], x[at + 4 * step]
    x[at] += (m1 + m2) + (m3 + m4)
    x[at + step] = _A * (m1 - m2) + _B * (m3 - m4)
    x[at + 2 * step] = _AA * (m1 + m2) + _BB * (m3 + m4)
    x[at + 3 * step] = _A * _AA * (m1 - m2) + _B * _BB * (m3 - m4) + x[at + 5 * step]


@device_function
def write_output(
    operands: Operands, p: Outputs, patch: int, channel: int, row: int, column: int, x: Float
) -> None:
    line, across = divide(patch, p.patches_across)
    image, down = divide(line, p.patches_down)
    row, column = int32(down * OUT_SIDE + row), int32(across * OUT_SIDE + column)
    if row < p.height and column < p.width:
        finish(operands, p.epilogue, (image * p.height + row) * p.width + column, channel, x)


@kernel(winograd_outputs)
def _outputs(call: Call, setting: Setting) -> Iterator[Launch]:
    function = transforming(transform_products, read_product, write_output, SIDE, OUT_SIDE)
    (_, height, width, channels), grid = call.out.shape, patch_grid(call.out.shape)
    epilogue, (down, across) = Epilogue.of(call, 1), map(Divisor.of, grid[1:])
    sizes = Outputs(
        math.prod(grid) * channels, Divisor.of(channels), epilogue, down, across, height, width
    )
    return _launch(function, call, sizes)
