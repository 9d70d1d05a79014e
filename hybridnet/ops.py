"""Tensor math. Each function checks shapes, runs where its tensors live, and returns the result.

Tensors are float32, and images are (batch, channels, height, width). ``out`` may be an operand.
"""

import operator

from hybridnet.dispatch import dispatch
from hybridnet.errors import ShapeError
from hybridnet.graph import Value
from hybridnet.primitives import movement, patches, pooling
from hybridnet.primitives.convolution import Pair, convolve, multiply_transposed
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import scale_shift
from hybridnet.primitives.movement import channels_first, channels_last, permute, reshape
from hybridnet.primitives.sequence import window_in
from hybridnet.tensor import Shape, Tensor, check_shape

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
_Scales = tuple[float, float]


def add(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """The element-wise sum of two tensors of one shape."""
    return dispatch(_add, [a, b], out)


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
    operands, scales = [a, b, *_accumulator(beta, out)], (float(alpha), float(beta))
    return dispatch(_gemm, operands, out, trans_a=trans_a, trans_b=trans_b, scales=scales)


def gemv(
    a: Tensor,
    x: Tensor,
    trans_a: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """``alpha * a @ x + beta * out`` for a matrix, which may be transposed, and a vector."""
    operands, scales = [a, x, *_accumulator(beta, out)], (float(alpha), float(beta))
    return dispatch(_gemv, operands, out, trans_a=trans_a, scales=scales)


def _accumulator(beta: float, out: Tensor | None) -> list[Tensor]:
    """As in BLAS, a beta of 0 leaves ``out`` unread, so it may hold NaN."""
    if beta == 0:
        return []
    if out is None:
        raise ShapeError(f"beta is {beta}, so there must be an `out` to scale.")
    return [out]


def _gemm(a: Value, b: Value, *old: Value, trans_a: bool, trans_b: bool, scales: _Scales) -> Value:
    require(len(a.shape) == len(b.shape) == 2, f"gemm takes matrices, not {a.shape} and {b.shape}.")
    a, b = permute(a, (1, 0)) if trans_a else a, b if trans_b else permute(b, (1, 0))
    require(a.shape[1] == b.shape[1], f"Cannot multiply {a.shape} by {b.shape[::-1]}.")
    return _accumulated(_product(a, b), scales, *old)


def _gemv(a: Value, x: Value, *old: Value, trans_a: bool, scales: _Scales) -> Value:
    fit = len(a.shape) == 2 and x.shape == (a.shape[0 if trans_a else 1],)
    require(fit, f"Cannot multiply {'the transpose of ' * trans_a}{a.shape} by {x.shape}.")
    row = reshape(x, (1, *x.shape))
    y = _product(row, permute(a, (1, 0))) if trans_a else _product(a, row)
    return _accumulated(reshape(y, (y.size,)), scales, *old)


def _product(a: Value, b: Value) -> Value:
    if a.size and b.size:
        return multiply_transposed(a, b)
    return movement.broadcast(movement.constant(0, 2), (a.shape[0], b.shape[0]))


def _accumulated(y: Value, scales: _Scales, old: Value | None = None) -> Value:
    alpha, beta = scales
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
    window = {"stride": _pair(stride), "pad": 2 * _pair(pad), "dilation": _pair(dilation)}
    operands = [x, weights] if bias is None else [x, weights, bias]
    return dispatch(_conv2d, operands, out, None, groups=operator.index(groups), **window)


def _conv2d(x: Value, weights: Value, bias: Value | None = None, **window: Shape) -> Value:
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
    window = patches.Window(*map(_pair, (kernel, stride, pad, dilation)))
    return dispatch(patches.to_columns, [x], out, window=window)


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
    window = patches.Window(*map(_pair, (kernel, stride, pad, dilation)))
    return dispatch(patches.from_columns, [cols], out, shape=check_shape(shape), window=window)


def max_pool(
    x: Tensor, kernel: Size, stride: Size | None = None, pad: Size = 0, out: Tensor | None = None
) -> Tensor:
    """The largest value of each window that fits. The stride defaults to the kernel's size."""
    return dispatch(_pool, [x], out, window=_pooling_window(kernel, stride, pad), average=False)


def average_pool(
    x: Tensor, kernel: Size, stride: Size | None = None, pad: Size = 0, out: Tensor | None = None
) -> Tensor:
    """As `max_pool`, but the mean, in which padding counts as zeros."""
    return dispatch(_pool, [x], out, window=_pooling_window(kernel, stride, pad), average=True)


def _pooling_window(kernel: Size, stride: Size | None, pad: Size) -> patches.Window:
    return patches.Window(*map(_pair, (kernel, kernel if stride is None else stride, pad, 1)))


def _pool(x: Value, *, window: patches.Window, average: bool) -> Value:
    kernel, stride, pad, _ = window
    size = window.positions(x.shape)
    require(all(map(operator.lt, pad, kernel)), f"The pad {pad} must be less than {kernel}.")
    options = {"kernel": kernel, "stride": stride, "pad": 2 * pad, "size": size, "average": average}
    return channels_first(pooling.pool(channels_last(x), **options))


def upsample(x: Tensor, scale: Size, out: Tensor | None = None) -> Tensor:
    """Enlarge images by repeating each pixel."""
    return dispatch(_upsample, [x], out, scale=_pair(scale))


def _upsample(x: Value, *, scale: Pair) -> Value:
    require(len(x.shape) == 4 and min(scale) > 0, f"Cannot enlarge {x.shape} by {scale}.")
    return movement.repeat(movement.repeat(x, 3, scale[1]), 2, scale[0])


def transpose(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Swap the first two axes: a matrix's rows and columns, or a batch's samples and maps."""
    return dispatch(_transpose, [x], out)


def _transpose(x: Value) -> Value:
    require(len(x.shape) >= 2, f"Cannot transpose a tensor of shape {x.shape}.")
    return permute(x, (1, 0, *range(2, len(x.shape))))


def fill(x: Tensor, value: float, sample: int | None = None) -> Tensor:
    """Set every value of ``x``, or those of one index along its first axis."""
    region = list(map(range, _shape_of(x)))
    if sample is not None:
        inside = x.shape and -x.shape[0] <= sample < x.shape[0]
        require(inside, f"A tensor of shape {x.shape} has no sample {sample}.")
        region[0] = range(sample % x.shape[0], sample % x.shape[0] + 1)
    shape = tuple(map(len, region))
    return dispatch(_spread, [], x, tuple(region), value=float(value), shape=shape)


def _spread(*, value: float, shape: Shape) -> Value:
    return movement.broadcast(movement.constant(value, len(shape)), shape)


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
    require(len(_shape_of(src)) == len(_shape_of(out)) == 3, "copy_sequence takes 3-d tensors.")
    if width is None:
        width = -src_offset if src_offset < 0 else src.shape[2] - src_offset
    source = window_in(src.shape, (0, src_start, src_offset), (count, steps, width))
    target = window_in(out.shape, (0, dst_start, dst_offset), (count, steps, width))
    return dispatch(movement.sliced, [src], out, target, ranges=source)


def _shape_of(x: Tensor) -> Shape:
    require(isinstance(x, Tensor), f"Expected a Tensor, not {type(x).__name__}. Use hn.Tensor(a).")
    return x.shape


def _pair(size: Size) -> Pair:
    sizes = check_shape(size if isinstance(size, tuple | list) else (size, size))
    require(len(sizes) == 2, f"Expected one size or two, not {size}.")
    return sizes[0], sizes[1]
