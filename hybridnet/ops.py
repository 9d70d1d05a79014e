"""Tensor math. Each function checks shapes, runs where its tensors live, and returns the result.

Tensors are float32, and images are (batch, channels, height, width). ``out`` may be an operand.

A public function runs on every call, so it only puts its arguments in a form that can be looked
up. The private one beside it checks them and records the ops, once for each plan. Cython
compiles this module as it stands, so an edit takes effect after ``make build``.
"""

import operator
from collections.abc import Hashable

from hybridnet import dispatch
from hybridnet.errors import ShapeError
from hybridnet.graph import Value
from hybridnet.plan import Region
from hybridnet.primitives import movement, patches, pooling
from hybridnet.primitives.convolution import Pair, convolve, multiply_transposed
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import scale_shift
from hybridnet.primitives.movement import channels_first, channels_last, permute, reshape
from hybridnet.primitives.sequence import window_in
from hybridnet.tensor import Shape, Tensor, check_shape, whole_numbers

__all__ = [
    "add",
    "average_pool",
    "col2im",
    "conv2d",
    "copy_sequence",
    "fill",
    "gemm",
    "gemv",
    "im2col",
    "max_pool",
    "transpose",
    "upsample",
]

Size = int | Pair


def add(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """The element-wise sum of two tensors of one shape."""
    return dispatch.run(_add, (a, b), out)


def _add(a: Value, b: Value) -> Value:
    require(a.shape == b.shape, f"Cannot add tensors of shapes {a.shape} and {b.shape}.")
    return scale_shift(a, 1, b)


def gemm(
    a: Tensor,
    b: Tensor,
    trans_a: bool = False,
    trans_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """``alpha * a @ b + beta * out``, after transposing either matrix."""
    operands = (a, b) if beta == 0 else (a, b, _accumulator(beta, out))
    options = bool(trans_a), bool(trans_b), float(alpha), float(beta)
    return dispatch.run(_gemm, operands, out, options)


def gemv(
    a: Tensor,
    x: Tensor,
    trans_a: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """``alpha * a @ x + beta * out`` for a matrix, which may be transposed, and a vector."""
    operands = (a, x) if beta == 0 else (a, x, _accumulator(beta, out))
    return dispatch.run(_gemv, operands, out, (bool(trans_a), float(alpha), float(beta)))


def _accumulator(beta: float, out: Tensor | None) -> Tensor:
    """As in BLAS, a beta of 0 leaves ``out`` unread, so it may hold NaN."""
    if out is None:
        raise ShapeError(f"beta is {beta}, so there must be an `out` to scale.")
    return out


def _gemm(
    trans_a: bool, trans_b: bool, alpha: float, beta: float, a: Value, b: Value, *old: Value
) -> Value:
    require(len(a.shape) == len(b.shape) == 2, f"gemm takes matrices, not {a.shape} and {b.shape}.")
    a, b = permute(a, (1, 0)) if trans_a else a, b if trans_b else permute(b, (1, 0))
    require(a.shape[1] == b.shape[1], f"Cannot multiply {a.shape} by {b.shape[::-1]}.")
    return _accumulated(_product(a, b), alpha, beta, *old)


def _gemv(trans_a: bool, alpha: float, beta: float, a: Value, x: Value, *old: Value) -> Value:
    fit = len(a.shape) == 2 and x.shape == (a.shape[0 if trans_a else 1],)
    require(fit, f"Cannot multiply {'the transpose of ' * trans_a}{a.shape} by {x.shape}.")
    row = reshape(x, (1, *x.shape))
    y = _product(row, permute(a, (1, 0))) if trans_a else _product(a, row)
    return _accumulated(reshape(y, (y.size,)), alpha, beta, *old)


def _product(a: Value, b: Value) -> Value:
    if a.size and b.size:
        return multiply_transposed(a, b)
    return movement.broadcast(movement.constant(0, 2), (a.shape[0], b.shape[0]))


def _accumulated(y: Value, alpha: float, beta: float, old: Value | None = None) -> Value:
    if old is None:
        return scale_shift(y, alpha)
    require(old.shape == y.shape, f"out has shape {old.shape}, but the result has {y.shape}.")
    return scale_shift(y, alpha, scale_shift(old, beta))


def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    pad: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Cross-correlation with weights of shape (outputs, channels / groups, height, width)."""
    operands = (x, weights) if bias is None else (x, weights, bias)
    options = _pair(stride), _pair(pad), _pair(dilation), operator.index(groups)
    return dispatch.run(_conv2d, operands, out, options)


def _conv2d(
    stride: Pair,
    pad: Pair,
    dilation: Pair,
    groups: int,
    x: Value,
    weights: Value,
    bias: Value | None = None,
) -> Value:
    window = {"stride": stride, "pad": 2 * pad, "dilation": dilation, "groups": groups}
    return channels_first(convolve(channels_last(x), weights, bias, **window))


def im2col(
    x: Tensor,
    kernel: Size,
    stride: Size = 1,
    pad: Size = 0,
    dilation: Size = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Lay each window out along the channels: (N, C, H, W) to (N, C * kh * kw, OH, OW)."""
    sizes = _pair(kernel), _pair(stride), _pair(pad), _pair(dilation)
    return dispatch.run(_im2col, (x,), out, (sizes,))


def _im2col(sizes: tuple[Pair, ...], x: Value) -> Value:
    return patches.to_columns(x, window=patches.Window(*sizes))


def col2im(
    cols: Tensor,
    shape: Shape,
    kernel: Size,
    stride: Size = 1,
    pad: Size = 0,
    dilation: Size = 1,
    out: Tensor | None = None,
) -> Tensor:
    """The adjoint of `im2col`: add each value to its place in images of ``shape``."""
    sizes = _pair(kernel), _pair(stride), _pair(pad), _pair(dilation)
    return dispatch.run(_col2im, (cols,), out, (whole_numbers(shape), sizes))


def _col2im(shape: Shape, sizes: tuple[Pair, ...], cols: Value) -> Value:
    return patches.from_columns(cols, shape=check_shape(shape), window=patches.Window(*sizes))


def max_pool(
    x: Tensor, kernel: Size, stride: Size | None = None, pad: Size = 0, out: Tensor | None = None
) -> Tensor:
    """The largest value of each window that fits. The stride defaults to the kernel's size."""
    return dispatch.run(_pool, (x,), out, _pooling(kernel, stride, pad, False))


def average_pool(
    x: Tensor, kernel: Size, stride: Size | None = None, pad: Size = 0, out: Tensor | None = None
) -> Tensor:
    """As `max_pool`, but the mean, in which padding counts as zeros."""
    return dispatch.run(_pool, (x,), out, _pooling(kernel, stride, pad, True))


def _pooling(kernel: Size, stride: Size | None, pad: Size, average: bool) -> tuple[Hashable, ...]:
    kernel = _pair(kernel)
    return kernel, kernel if stride is None else _pair(stride), _pair(pad), average


def _pool(kernel: Pair, stride: Pair, pad: Pair, average: bool, x: Value) -> Value:
    size = patches.Window(kernel, stride, pad, (1, 1)).positions(x.shape)
    require(all(map(operator.lt, pad, kernel)), f"The pad {pad} must be less than {kernel}.")
    options = {"kernel": kernel, "stride": stride, "pad": 2 * pad, "size": size, "average": average}
    return channels_first(pooling.pool(channels_last(x), **options))


def upsample(x: Tensor, scale: Size, out: Tensor | None = None) -> Tensor:
    """Enlarge images by repeating each pixel."""
    return dispatch.run(_upsample, (x,), out, (_pair(scale),))


def _upsample(scale: Pair, x: Value) -> Value:
    require(len(x.shape) == 4 and min(scale) > 0, f"Cannot enlarge {x.shape} by {scale}.")
    return movement.repeat(movement.repeat(x, 3, scale[1]), 2, scale[0])


def transpose(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Swap the first two axes: a matrix's rows and columns, or a batch's samples and maps."""
    return dispatch.run(_transpose, (x,), out)


def _transpose(x: Value) -> Value:
    require(len(x.shape) >= 2, f"Cannot transpose a tensor of shape {x.shape}.")
    return permute(x, (1, 0, *range(2, len(x.shape))))


def fill(x: Tensor, value: float, sample: int | None = None) -> Tensor:
    """Set every value of ``x``, or those of one index along its first axis."""
    if sample is None:
        return dispatch.run(_fill, (x,), x, (), float(value))
    return dispatch.run(_fill_sample, (x,), x, (operator.index(sample),), float(value))


def _fill(x: Value, value: Value) -> Value:
    return movement.broadcast(reshape(value, (1,) * len(x.shape)), x.shape)


def _fill_sample(sample: int, x: Value, value: Value) -> tuple[Value, Region]:
    inside = x.shape and -x.shape[0] <= sample < x.shape[0]
    require(inside, f"A tensor of shape {x.shape} has no sample {sample}.")
    ranges = window_in(x.shape, (sample, *[0] * len(x.shape[1:])), (1, *x.shape[1:]))
    return _fill(movement.sliced(x, ranges=ranges), value), Region(x.shape, ranges)


def copy_sequence(
    src: Tensor,
    out: Tensor,
    count: int,
    steps: int,
    src_start: int = 0,
    dst_start: int = 0,
    width: int | None = None,
    src_offset: int = 0,
    dst_offset: int = 0,
) -> Tensor:
    """Copy a window between tensors of shape (batch, steps, values); the rest of ``out`` stays.

    The window spans the first ``count`` samples, ``steps`` steps and ``width`` values (by default,
    the rest of a source step). A negative start or offset counts from the end.
    """
    window: Shape = count, steps, src_start, src_offset, dst_start, dst_offset
    if width is not None:
        window += (width,)
    for size in window:
        if type(size) is not int:  # Converting plain ones too would double the time of a call.
            window = whole_numbers(window)
    return dispatch.run(_copy_sequence, (src, out), out, (window,))


def _copy_sequence(window: Shape, src: Value, out: Value) -> tuple[Value, Region]:
    require(len(src.shape) == len(out.shape) == 3, "copy_sequence takes 3-d tensors.")
    count, steps, src_start, src_offset, dst_start, dst_offset, *given = window
    (width,) = given or [-src_offset if src_offset < 0 else src.shape[2] - src_offset]
    source = window_in(src.shape, (0, src_start, src_offset), (count, steps, width))
    target = window_in(out.shape, (0, dst_start, dst_offset), (count, steps, width))
    return movement.sliced(src, ranges=source), Region(out.shape, target)


def _pair(size: Size) -> Pair:
    if type(size) is int and 0 <= size < 2**16:  # The usual case, which no check could refuse.
        return size, size
    sizes = check_shape(size if isinstance(size, tuple | list) else (size, size))
    if len(sizes) != 2:
        raise ShapeError(f"Expected one size or two, not {size}.")
    return sizes[0], sizes[1]
