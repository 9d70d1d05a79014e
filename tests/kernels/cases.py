"""One table of parity cases for every backend, with sizes on both sides of each tile's edges."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hybridnet.gradients import backpropagate
from hybridnet.primitives import descent, indexing, patches, pooling, reduction, regions
from hybridnet.primitives import elementwise as ew
from hybridnet.primitives import movement as mv
from hybridnet.primitives.convolution import conv, convolve, linear, tap_products
from hybridnet.primitives.deconvolution import deconvolve
from hybridnet.primitives.sequence import copy_sequence

RELU = {"low": 0, "high": math.inf}


class Case(NamedTuple):
    name: str
    function: Callable
    operands: tuple  # Each is a shape, to be filled at random, or an array.
    weights: int = 0  # The last this many operands are constants.
    tolerance: float = 2e-6  # Of the largest expected value.

    def __str__(self):
        return self.name

    def arrays(self):
        random = np.random.default_rng(0)
        return [
            random.standard_normal(x, np.float32) if isinstance(x, tuple) else x.astype(np.float32)
            for x in self.operands
        ]


def convolution(x, outputs, kernel, stride=1, pad=0, dilation=1, groups=1, end="relu", relu=False):
    kernel, stride, dilation = (np.broadcast_to(n, 2).tolist() for n in (kernel, stride, dilation))
    window = {
        "stride": tuple(stride),
        "pad": tuple(np.broadcast_to(pad, 4).tolist()),
        "dilation": tuple(dilation),
        "groups": groups,
    }
    weights = (outputs, x[3] // groups, *kernel)
    out = conv.shape(x, weights, None, None, None, **window)

    def function(x, residual, weights, bias, slope):
        epilogue, bounds = {
            "plain": ((None, None, None), ew.UNBOUNDED),
            "relu": ((bias, None, None), RELU),
            "residual": ((bias, residual, None), {"low": -3, "high": 6}),
            "leak": ((bias, residual, slope), ew.UNBOUNDED),
        }[end]
        # A shift before the ReLU leaves most inputs zero, so that whole tiles are.
        x = ew.clamp(ew.scale_shift(x, 1, -1), 0) if relu else x
        return conv(x, weights, *epilogue, **window, **bounds)

    name = f"conv{x}-{outputs}-k{kernel}-s{stride}-p{pad}-d{dilation}-g{groups}-{end}-{relu}"
    tolerance = 2e-4 if end == "residual" else 3e-5  # A narrow clamp shrinks the largest value.
    return Case(name.replace(" ", ""), function, (x, out, weights, out[3:], out[3:]), 3, tolerance)


def convolutions():
    ends = itertools.cycle(["plain", "relu", "residual", "leak"])
    for pixels, outputs in zip(range(1, 20), itertools.cycle([1, 7, 16, 17, 33, 48, 63, 65, 130])):
        for relu in (False, True):
            yield convolution((1, 1, pixels, 67), outputs, 1, end=next(ends), relu=relu)
        next(ends)
    for end in ("plain", "relu", "residual", "leak"):
        yield convolution((1, 1, 1, 300), 1031, 1, end=end, relu=True)  # GEMV
        yield convolution((1, 5, 5, 700), 70, 3, 2, 1, end=end, relu=True)  # Several sweeps.
        yield convolution((2, 31, 29, 35), 37, 3, pad=1, end=end)
        yield convolution((2, 9, 16, 21), 21, 3, pad=1, groups=21, end=end)
    yield convolution((1, 12, 11, 64), 70, 3, pad=(0, 1, 2, 0))
    yield convolution((1, 20, 23, 40), 64, 3, pad=1)
    yield convolution((1, 50, 47, 48), 72, 3, pad=1)
    yield convolution((3, 13, 13, 48), 40, 3, pad=1, groups=2)
    yield convolution((1, 14, 14, 32), 33, 5, pad=2)
    yield convolution((1, 29, 31, 32), 40, 5, pad=2)
    yield convolution((1, 9, 9, 64), 64, 5, pad=2)
    yield convolution((1, 33, 30, 32), 48, 4, pad=1)
    yield convolution((1, 101, 99, 3), 64, 7, 2, 3)
    yield convolution((1, 131, 127, 3), 96, 11, 4)
    yield convolution((2, 17, 19, 3), 10, 3, 2)
    yield convolution((2, 9, 8, 5), 9, (1, 7), (2, 1), (0, 3, 0, 3))
    yield convolution((1, 15, 14, 40), 20, 3, 1, 2, (2, 3), relu=True)
    yield convolution((1, 8, 9, 80), 34, 3, 2, 1, groups=2, relu=True)
    yield convolution((1, 9, 9, 32), 32, 3, 1, 1, groups=8)
    yield convolution((1, 9, 9, 12), 18, 3, 2, 1, groups=6)
    yield convolution((1, 9, 7, 6), 5, 1, 2, 2)
    yield convolution((1, 3, 3, 4), 5, 3)
    yield convolution((0, 5, 5, 4), 5, 3)
    yield convolution((0, 5, 5, 4), 4, 3, groups=4)
    for channels, kernel, stride, dilation in [
        (16, 3, 2, 1),
        (35, 5, 1, 1),
        (19, 5, 2, 1),
        (3, 7, 1, 1),
        (33, 3, 1, 2),
        (18, (1, 3), (1, 2), 1),
    ]:
        yield convolution((2, 13, 17, channels), channels, kernel, stride, 1, dilation, channels)
    for kernel, stride in [(3, 1), (3, 2), (5, 2), (7, 1), (2, 3)]:  # Runs between the edges.
        yield convolution((1, 11, 32 * stride, 17), 17, kernel, stride, 2, groups=17, end="leak")
    for stride, end in ((1, "leak"), (2, "residual")):
        yield convolution((2, 10, 5, 8), 8, 3, stride, (1, 0, 2, 1), groups=8, end=end)
    for size, stride in itertools.product([(2, 3), (4, 7), (31, 24)], (1, 2)):  # Rolled down.
        yield convolution((1, *size, 37), 37, 3, stride, (1, 2, 1, 0), groups=37)
    yield convolution((3, 19, 18, 128), 130, 3, pad=(1, 0, 2, 1), groups=2, end="leak")  # Winograd
    yield convolution((1, 8, 8, 5), 15, 3, 1, 1, groups=5)


def activated_convolutions():
    """Each kernel's own way of applying a formula to its output."""
    for op, case in [
        (ew.gelu, convolution((1, 1, 1, 30), 531, 1, end="plain")),
        (ew.swish, convolution((2, 5, 7, 9), 70, 1, end="leak")),
        (ew.hard_swish, convolution((1, 21, 19, 35), 37, 3, pad=1, end="plain")),
        (ew.swish, convolution((2, 9, 16, 21), 21, 5, 2, 2, groups=21, end="plain")),
    ]:
        yield case._replace(
            name=f"{op}-{case}", function=lambda *x, op=op, case=case: op(case.function(*x))
        )


def deconvolutions():
    for kernel, stride, pad, dilation, groups in [
        (4, 2, 1, 1, 1),
        (3, 1, 0, 2, 2),
        (3, 2, 1, 2, 1),
        (2, 3, 0, 1, 1),
        (5, 2, 2, 1, 6),
    ]:
        window = {"stride": (stride,) * 2, "pad": (pad,) * 4, "dilation": (dilation,) * 2}
        yield Case(
            f"deconvolve-{kernel}-{stride}-{pad}-{dilation}-{groups}",
            lambda x, w, b, window=window, n=groups: deconvolve(x, w, b, **window, groups=n),
            ((2, 7, 9, 6), (6, 18 // groups, kernel, kernel), (18,)),
            2,
            3e-5,
        )


def products():
    for (rows, depth, columns), weights in itertools.product(
        [(1, 1, 1), (1, 130, 77), (7, 3, 200), (50, 2100, 65), (200, 31, 5)], (0, 2)
    ):
        yield Case(
            f"linear-{rows}x{depth}x{columns}-{weights}",
            lambda x, w, b: linear(x, w, b, None, None, **ew.UNBOUNDED),
            ((rows, depth), (columns, depth), (columns,)),
            weights,
            1e-5,
        )
    yield Case(
        "matrix-by-vector",
        lambda x, residual, w, b: linear(x, w, b, residual, None, **RELU),
        ((3, 20, 131), (3, 20, 1), (1, 131), (1,)),
    )
    yield Case(
        "vector-by-matrix",
        lambda x, w: linear(x, mv.permute(w, (1, 0)), None, None, None, **RELU),
        ((1, 21), (21, 531)),
    )


def bound(op, *operands, tolerance=2e-6, **attributes):
    def function(*values):
        given = iter(values)
        return op(*(None if x is None else next(given) for x in operands), **attributes)

    shapes = [getattr(x, "shape", x) for x in operands]
    settings = [x for x in attributes.values() if not isinstance(x, indexing.Taps)]
    name = f"{op.name}{shapes}{settings}".replace(" ", "")
    return Case(name, function, tuple(x for x in operands if x is not None), 0, tolerance)


def whole_numbers(limit, *shape):
    return np.random.default_rng(0).integers(limit, size=shape)


def long_chain(*values):
    """It has more links and more inputs than one step takes, and reads some links twice."""
    y = values[0]
    for x in values[1:]:
        y = ew.scale_shift(ew.tanh(y), x, ew.maximum(y, x))
    return y


def elementwise():
    wide, positive = np.linspace(-100, 80, 1001), np.geomspace(1e-30, 1e30, 999)
    for shape in [(), (1,), (15,), (3, 17), (2, 3, 5, 33), (20_001,)]:
        yield bound(ew.affine, shape, shape, shape, low=-1, high=2)
        yield bound(ew.tanh, shape)
    for other in [(1, 1, 1), (4, 1, 1), (1, 5, 1), (1, 1, 37), (4, 1, 37)]:
        yield bound(ew.affine, (4, 5, 37), other, (1, 5, 1), **ew.UNBOUNDED)
        yield bound(ew.prelu, (4, 5, 37), other)
        yield bound(ew.maximum, other, (4, 5, 37))
        yield bound(ew.greater, (4, 5, 37), other)
        yield bound(ew.gate, (4, 5, 37), (4, 5, 37), other, low=-0.5, high=1)
        yield bound(ew.standardised, (4, 5, 37), other, other)
    yield bound(ew.affine, (4, 5, 8), (4, 1, 1), (1, 1, 8), **RELU)
    yield bound(ew.gate, (21,), np.arange(-10, 11), None, low=0, high=6)
    yield bound(ew.divide, (21,), np.arange(1, 22))
    yield bound(ew.scrambled, (9, 1), (1, 1), (9, 37), tolerance=0)
    yield bound(ew.times_parabola, (35,), (35,), low=-1, high=2)
    yield bound(ew.swish_gradient, wide.shape, wide / 5)
    yield bound(ew.softplus, np.linspace(-30, -12, 50))
    for shape in [(3, 5), (2, 70, 67)]:
        yield Case(f"chain{shape}", long_chain, (shape,) * 9 + ((*shape[:-1], 1),))
    yield Case(
        "element-wise-on-slices",
        lambda x: ew.scale_shift(*(mv.take(x, {1: range(i, i + 19)}) for i in (0, 21, 7))),
        ((6, 40),),
    )
    yield bound(ew.divide_no_nan, (21,), np.arange(-10, 11))
    yield bound(ew.absolute, (35,))
    yield bound(ew.log, positive)
    for op in (ew.exp, ew.sigmoid, ew.softplus, ew.swish, ew.tanh, ew.hard_swish, ew.erf, ew.gelu):
        yield bound(op, wide)
        yield bound(op, wide / 50)
    for exponent in (0, 2, 3, -1, -2):
        yield bound(ew.power, np.linspace(-3, 3, 40), exponent=exponent)
    for exponent in (0.5, -0.5, -0.75, 1.7):
        yield bound(ew.power, np.linspace(0.1, 30, 41), exponent=exponent)


def with_and_without_a_factor(x, y, centre, axes):
    return [reduction.reduce_sum(x, y, None, centre, axes=axes), reduction.sum_over(x, axes)]


def reductions():
    for shape, axes in [
        ((3, 5, 70), (0, 2)),
        ((9, 128, 21), (0, 1)),
        ((2, 3, 4, 5), (1,)),
        ((40_000,), (0,)),
    ]:
        centres = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        function = functools.partial(with_and_without_a_factor, axes=axes)
        yield Case(f"two-sums{shape}", function, (shape, shape, centres), tolerance=1e-5)
    for shape, axis in [((2,), 0), ((3, 1001), 1), ((5, 7, 19), 1), ((300, 2, 3), 0), ((70, 2), 1)]:
        yield bound(reduction.reduce_sum, shape, None, None, None, axes=(axis,))
        yield bound(reduction.top_k, whole_numbers(9, *shape), axis=axis, count=min(shape[axis], 4))
        yield bound(reduction.softmax, shape, axis=axis)
        yield bound(reduction.softmax_gradient, shape, shape, axis=axis)
    for shape, axes in [((4, 3, 5, 6), (0, 2, 3)), ((20, 30, 35), (0, 1)), ((2, 20_010), (0, 1))]:
        out = reduction.reduce_sum.shape(shape, None, axes=axes)
        for centres in [(None, None), (out, out)]:
            yield bound(reduction.reduce_sum, shape, shape, *centres, axes=axes, tolerance=1e-5)
    yield bound(reduction.reduce_sum, (3, 0, 5), None, None, None, axes=(1,))
    for shape, axis in (((70, 2), 1), ((2, 9, 11, 21), 3), ((1, 67, 5, 1), 2)):  # Many short lines.
        yield bound(reduction.top_k, whole_numbers(9, *shape), axis=axis, count=2)
        yield bound(reduction.softmax, shape, axis=axis)
        yield bound(reduction.softmax_gradient, shape, shape, axis=axis)
    yield bound(reduction.top_k, np.array([1, -np.inf, np.nan, np.inf, 1]), axis=0, count=5)
    yield from (bound(reduction.window_sum, (3, n), window=5) for n in (36, 37))
    yield bound(reduction.softmax, np.linspace(-1e4, 1e4, 42).reshape(2, 21), axis=1)
    for channels, window, beta in [
        (3, 5, 0.75),
        (37, 5, 0.6),
        (64, 3, 0.5),
        (12, 5, 0.75),
        (20, 99, 0.75),
    ]:
        yield bound(reduction.lrn, (2, 9, 31, channels), window=window, alpha=0.2, beta=beta, k=2)


def pools():
    for average, (shape, kernel, stride, pad, size) in itertools.product(
        (False, True),
        [
            ((2, 8, 9, 5), (3, 3), (2, 2), 0, (4, 4)),
            ((1, 7, 6, 83), (3, 2), (1, 2), 1, (7, 4)),
            ((1, 7, 7, 300), (7, 7), (1, 1), 0, (1, 1)),
        ],
    ):
        window = {"kernel": kernel, "stride": stride, "pad": (pad,) * 4, "size": size}
        yield bound(pooling.pool, shape, **window, average=average)
        ties, out = whole_numbers(4, *shape), (shape[0], *size, shape[3])
        positions = None if average else pooling.pool_positions.definition(ties * 1.0, **window)
        yield bound(pooling.pool_gradient, out, positions, shape=shape, **window)
        if not average:
            yield bound(pooling.pool_positions, ties, **window)
    boxes = np.array([[0, 0, 0, 17, 13], [1, 3, 5, 4, 5], [1, -9, -9, 60, 7], [0, 40, 40, 50, 50]])
    for sensitive, shape in [(False, (2, 7, 9, 70)), (True, (2, 7, 9, 8 * 19))]:
        grid = {
            "size": (2, 4) if sensitive else (3, 4),
            "scale": 0.5,
            "position_sensitive": sensitive,
        }
        out = regions.roi_pool.shape(shape, boxes.shape, **grid)
        x = None if sensitive else whole_numbers(9, *shape)
        yield bound(regions.roi_pool, shape, boxes, **grid)
        yield bound(regions.roi_pool_gradient, out, boxes, x, shape=shape, **grid)


def indexings():
    for shape, indices in [
        ((6, 70), (9, 1)),
        ((3, 6, 19), (3, 4, 19)),
        ((4, 5, 6), (1, 1, 11)),
        ((40, 6), (40, 1)),
    ]:
        axis, indices = shape.index(6), whole_numbers(6, *indices)
        out = indexing.gathered.shape(shape, indices.shape, axis=axis)
        yield bound(indexing.gathered, shape, indices, axis=axis)
        for adds in (False, True):
            yield bound(indexing.scattered, out, indices, axis=axis, size=6, adds=adds)
        taps = indexing.Taps(6, whole_numbers(6, 9, 3), whole_numbers(3, 9, 3) - 1)
        yield bound(indexing.resampled, shape, axis=axis, taps=taps)
    taps = indexing.Taps(19, whole_numbers(19, 37, 2), whole_numbers(3, 37, 2) - 1)
    yield bound(indexing.resampled, (5, 7, 19), axis=2, taps=taps)
    taken, placed = (range(2), range(1, 4), range(2, 21)), (range(2), range(4, 7), range(19))
    for source, rest in [((2, 5, 21), None), ((2, 5, 21), (3, 8, 20)), (None, (3, 8, 20))]:
        yield bound(copy_sequence, source, rest, taken=taken, placed=placed, shape=(3, 8, 20))


def descents():
    history = np.linspace(0.1, 2, 37)
    for method in range(len(descent.METHODS)):
        how = descent.Descent(method, 2, 0.1 * (method % 2), 0.05, 0.75, 0.5, 0.125)
        second = history[::-1] if descent.history_count(method) == 2 else None
        yield bound(
            descent.descended,
            np.arange(-18, 19),
            np.array([0.3, 0.5]),
            (37,),
            history,
            second,
            how=how,
        )


def convolution_gradients():
    for x, outputs, kernel, stride, pad, dilation, groups in [
        ((2, 6, 7, 5), 7, 3, 1, 1, 1, 1),
        ((3, 8, 7, 17), 6, 3, 2, 1, 1, 1),
        ((2, 9, 8, 3), 18, 5, 2, 2, 1, 1),
        ((1, 9, 9, 4), 6, 2, 3, 3, 2, 2),
        ((2, 7, 6, 5), 70, 1, 2, 0, 1, 1),
        ((2, 14, 23, 19), 19, 3, 2, 1, 1, 19),
        ((2, 5, 6, 3), 6, 3, 1, 2, 2, 3),
        ((2, 7, 6, 20), 20, 3, 1, 1, 1, 5),
        ((1, 8, 6, 18), 18, 3, 2, 1, 1, 9),
        ((18, 12, 12, 40), 70, 3, 1, 1, 1, 1),
        ((16, 22, 15, 64), 70, 3, 1, 1, 1, 1),
    ]:
        window = {"stride": (stride,) * 2, "pad": (pad,) * 4, "dilation": (dilation,) * 2}
        weights, window["groups"] = (outputs, x[3] // groups, kernel, kernel), groups

        def function(x, dy, weights, window=window):
            gradients = backpropagate([(convolve(x, weights, **window), dy)])
            return [gradients[x], gradients[weights]]

        dy = conv.shape(x, weights, None, None, None, **window)
        yield Case(f"gradients{x}{weights}".replace(" ", ""), function, (x, dy, weights), 1, 3e-5)
    window = {"stride": (1, 2), "pad": (1, 0, 0, 3), "dilation": (2, 1), "kernel": (2, 3)}
    for width, channels in [(1, 21), (2, 22), (4, 20)]:
        images = (2, 8, 9, channels), (2, 7, 5, channels)
        yield bound(tap_products, *images, rows=3, width=width, **window)


def movements():
    for shape, order in [
        ((33, 17), (1, 0)),
        ((2, 3, 19, 23), (0, 2, 3, 1)),
        ((2, 19, 23, 35), (0, 3, 1, 2)),
        ((3, 4, 5, 6, 2), (3, 1, 4, 0, 2)),
        ((130, 150), (1, 0)),
        *(((5, *sides), (0, 2, 1)) for n in (2, 3, 4, 8) for sides in ((n, 37), (37, n))),
    ]:
        yield bound(mv.permuted, shape, order=order)
    yield Case(
        "convolve-a-slice-that-starts-off-a-vector",
        lambda x, w: convolve(mv.reshape(mv.take(x, {0: range(1, 73)}), (1, 3, 3, 8)), w),
        ((80,), (12, 8, 1, 1)),
        1,
    )
    yield bound(mv.reshaped, (6, 7), shape=(2, 21))
    yield bound(mv.sliced, (5, 9, 40), ranges=(range(1, 4), range(0, 9, 2), range(3, 38, 3)))
    yield bound(mv.flipped, (5, 19), axes=(0, 1))
    yield bound(mv.stretched, (3, 1, 1), shape=(3, 4, 21))
    yield bound(mv.copied, (9001,))
    yield bound(mv.flipped, (5, 8), axes=(0,))
    yield bound(mv.padded, (3, 8), margins=((1, 0), (4, 4)))
    yield bound(mv.stretched, (3, 1), shape=(3, 8))
    yield bound(mv.padded, (2, 5, 19), margins=((0, 1), (2, 0), (1, 3)))
    for axis, other in enumerate([(1, 5, 19), (2, 3, 19), (2, 5, 1)]):
        yield bound(mv.joined, (2, 5, 19), other, (2, 5, 19), axis=axis)
    yield Case("literal", lambda x: ew.scale_shift(x, mv.constant(np.arange(5))), ((5,),))
    for shape, *sizes in [
        ((2, 3, 5, 21), (3, 3), (1, 1), (1, 1), (1, 1)),
        ((1, 2, 23, 6), (3, 2), (2, 3), (0, 2), (2, 1)),
        ((1, 1, 130, 70), (2, 5), (3, 1), (4, 0), (1, 3)),
    ]:
        window = patches.Window(*sizes)
        yield bound(patches.windows, shape, window=window)
        yield bound(patches.from_columns, window.columns(shape), shape=shape, window=window)


# Small enough to emulate at every precision, with a GPU tile's edges in rows, columns and depth.
TILE_CASES = [
    convolution((1, 9, 8, 5), 33, 3, pad=1, end="leak"),
    convolution((2, 5, 7, 24), 24, (2, 3), (1, 2), (1, 0, 2, 1), (2, 1), 2, end="residual"),
    convolution((1, 3, 3, 36), 12, 3, pad=1),  # Split along its depth.
    convolution((1, 3, 2, 290), 10, 1, end="leak"),
]

CASES = TILE_CASES + [
    case
    for family in (
        convolutions,
        activated_convolutions,
        deconvolutions,
        products,
        elementwise,
        reductions,
        pools,
        indexings,
        descents,
        convolution_gradients,
        movements,
    )
    for case in family()
]
