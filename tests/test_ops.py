import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridnet as hn
from hybridnet import ops


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.get(), np.float32(expected), 1e-5, 2e-5, strict=True)


def test_add_returns_a_tensor_or_fills_out():
    a, b = random(3, 50), random(3, 50) * 2
    assert_close(ops.add(hn.Tensor(a), hn.Tensor(b)), a + b)
    total = hn.Tensor(a.copy())
    assert ops.add(total, hn.Tensor(b), out=total) is total
    assert_close(total, a + b)


def test_add_names_both_shapes_and_does_not_broadcast():
    with pytest.raises(hn.ShapeError, match=r"\(2, 3\) and \(1, 3\)"):
        ops.add(hn.Tensor(random(2, 3)), hn.Tensor(random(1, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ops.add(t, t.get()), "Expected a Tensor"),
        (lambda t: ops.add(t, t, out=hn.Tensor(random(6))), "out has shape"),
        (lambda t: ops.add(t, hn.Tensor(np.ones((2, 3), np.int32))), "float32"),
        (lambda t: ops.gemm(t, t), "Cannot multiply"),
        (lambda t: ops.gemm(t, t, trans_b=True, beta=1), "must be an `out`"),
        (lambda t: ops.gemv(t, t), "Cannot multiply"),
        (lambda t: ops.im2col(t, 3), "batch, channels"),
        (lambda t: ops.im2col(hn.Tensor(random(1, 1, 2, 2)), 3), "too small"),
        (lambda t: ops.im2col(hn.Tensor(random(1, 1, 2, 2)), 1, stride=0), "size of 0"),
        (lambda t: ops.col2im(t, (1, 1, 4, 4), 3), "have columns"),
        (lambda t: ops.fill(t, 1, sample=2), "no sample 2"),
        (lambda t: ops.upsample(t, 1.5), "whole numbers"),
    ],
)
def test_bad_operands_are_refused(call, message):
    with pytest.raises(hn.ShapeError, match=message):
        call(hn.Tensor(random(2, 3)))


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("sizes", [(13, 21, 70), (1, 5, 3), (4, 0, 3), (0, 2, 3)])
def test_gemm(trans_a, trans_b, sizes):
    a, b, c = random(*sizes[:2]), random(*sizes[1:]), random(*sizes[::2])
    operands = hn.Tensor(a.T if trans_a else a), hn.Tensor(b.T if trans_b else b)
    out = hn.Tensor(c.copy())
    assert_close(ops.gemm(*operands, trans_a, trans_b, 0.5, -2, out), 0.5 * a @ b - 2 * c)
    assert_close(ops.gemm(*operands, trans_a, trans_b, out=ops.fill(out, np.nan)), a @ b)


@pytest.mark.parametrize("trans_a", [False, True])
def test_gemv(trans_a):
    a, x, y = random(37, 21), random(21), random(37)
    matrix, out = hn.Tensor(a.T if trans_a else a), hn.Tensor(y.copy())
    assert_close(ops.gemv(matrix, hn.Tensor(x), trans_a, 2, 3, out), 2 * a @ x + 3 * y)


def test_im2col_times_the_weights_is_the_convolution():
    x, weights, bias = hn.Tensor(random(2, 3, 6, 11)), random(4, 3, 2, 3), random(4)
    window = {"stride": (1, 2), "pad": (2, 1), "dilation": (2, 1)}
    columns = ops.im2col(x, (2, 3), **window).get()
    assert columns[1, 7, 3, 2] == x.get()[1, 1, 1, 4]  # Channel 1, kernel row 0, column 1.
    expected = np.einsum("ok,nkhw->nohw", weights.reshape(4, -1), columns) + bias[:, None, None]
    assert_close(ops.conv2d(x, hn.Tensor(weights), hn.Tensor(bias), **window), expected)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(7, 25), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2))
def test_col2im_is_the_adjoint_of_im2col(size, kernel, stride, pad, dilation):
    x = random(2, 2, *size)
    columns = ops.im2col(hn.Tensor(x), kernel, stride, pad, dilation).get()
    other = random(*columns.shape)
    back = ops.col2im(hn.Tensor(other), x.shape, kernel, stride, pad, dilation).get()
    assert np.vdot(columns, other) == pytest.approx(np.vdot(x, back), 1e-4, 1e-3)


def test_pooling_and_upsampling():
    x = random(2, 3, 4, 6)
    blocks = x.reshape(2, 3, 2, 2, 2, 3)
    assert_close(ops.max_pool(hn.Tensor(x), (2, 3)), blocks.max((3, 5)))
    assert_close(ops.average_pool(hn.Tensor(x), (2, 3)), blocks.mean((3, 5)))
    assert_close(ops.upsample(hn.Tensor(x), (2, 3)), x.repeat(2, 2).repeat(3, 3))


def test_transpose_and_fill():
    x = random(3, 4, 5)
    assert_close(ops.transpose(hn.Tensor(x)), x.swapaxes(0, 1))
    assert_close(ops.fill(hn.Tensor(x.copy()), 7), np.full_like(x, 7))
    assert_close(ops.fill(hn.Tensor(x.copy()), 7, sample=-2), [x[0], np.full((4, 5), 7), x[2]])


@given(st.integers(0, 3), st.integers(0, 3), pairs(0, 2), st.integers(0, 4), pairs(0, 3))
def test_copy_sequence_changes_only_its_window(count, steps, starts, width, offsets):
    src, expected = random(3, 5, 7), random(4, 6, 8)
    out = hn.Tensor(expected.copy())
    ops.copy_sequence(hn.Tensor(src), out, count, steps, *starts, width, *offsets)
    source, target = (
        np.s_[:count, start : start + steps, offset : offset + width]
        for start, offset in zip(starts, offsets, strict=True)
    )
    expected[target] = src[source]
    np.testing.assert_array_equal(out.get(), expected)


def test_copy_sequence_refuses_a_window_out_of_bounds():
    src, out = hn.Tensor(random(2, 3, 4)), hn.Tensor(random(2, 3, 4))
    with pytest.raises(hn.ShapeError, match="outside"):
        ops.copy_sequence(src, out, 2, 2, dst_start=2)
