from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridnet as hn
from hybridnet import dispatch, ops
from tests.net.definitions import classifier, definition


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


def repeated(call):
    """A first call is planned and a second makes its tensors plain; later ones take a shortcut."""
    return [call() for _ in range(3)][-1]


# Across the sizes where memory's source changes.
@pytest.mark.parametrize("side", [0, 6, 150, 300])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, m: ops.add(x, x),
        lambda x, m: ops.gemm(m, m, True, alpha=2),
        lambda x, m: ops.transpose(m),
        lambda x, m: ops.max_pool(x, 3, 2, 2),
        lambda x, m: ops.upsample(x, [2, 1]),
        lambda x, m: ops.im2col(x, 2, pad=1),
        lambda x, m: ops.fill(ops.add(m, m), 3),
    ],
)
def test_a_repeated_call_skips_the_dispatcher_and_gives_the_same(call, side, build, monkeypatch):
    first = random(1, 4, side, side), random(side, side)
    operands = [hn.Tensor(x.copy()) for x in first]
    expected = call(*operands).get()
    monkeypatch.setattr(dispatch, "device_for", None)
    results = [call(*operands), call(*operands)]
    assert not np.shares_memory(*results)
    for result in results:
        np.testing.assert_array_equal(result.get(), expected, strict=True)
        assert (result.device, result.dtype) == ("cpu", np.float32)


def test_calls_that_take_turns_keep_their_own_shapes_and_options():
    square, wide = hn.Tensor(random(3, 3)), hn.Tensor(random(3, 2))
    a, b = square.get(), wide.get()
    for _ in range(3):
        assert_close(ops.gemm(square, square), a @ a)
        assert_close(ops.gemm(square, wide), a @ b)
        assert_close(ops.gemm(square, wide, True), a.T @ b)
        assert_close(ops.gemm(square, wide, True, alpha=2), 2 * a.T @ b)


def test_a_repeated_call_is_still_checked():
    x, out = hn.Tensor(random(1, 1, 2, 3)), hn.Tensor(random(1, 1, 2, 3))
    repeated(lambda: (ops.add(x, x, out), ops.upsample(x, 2)))
    with pytest.raises(hn.ShapeError, match="whole numbers"):
        ops.upsample(x, 2.0)
    with pytest.raises(hn.ShapeError, match="Expected a Tensor"):
        ops.add(x, x.get(), out)
    out.resize((6,))
    with pytest.raises(hn.ShapeError, match="out has shape"):
        ops.add(x, x, out)
    x.set(np.ones(x.shape, np.int32))
    with pytest.raises(hn.ShapeError, match="float32"):
        ops.add(x, x)


def test_a_repeated_call_follows_its_tensors_to_other_values():
    a, b = random(5), random(5) * 2
    x = repeated(lambda: ops.add(hn.Tensor(a), hn.Tensor(a)))
    repeated(lambda: ops.add(x, x))
    np.asarray(x)[...] = a
    assert_close(ops.add(x, x), 2 * a)
    x.set(b)
    assert_close(repeated(lambda: ops.add(x, x)), 2 * b)
    x.storage.clear()
    assert_close(ops.add(x, x), 0 * b)


def test_a_repeated_call_follows_its_tensors_to_a_gpu(gpu):
    a = random(5)
    x = hn.Tensor(a.copy())
    y = repeated(lambda: ops.add(x, x))
    y.move_to_gpu()
    assert ops.add(y, y, out=y).device == gpu
    assert ops.add(x, y).device == x.device == gpu
    y.move_to_cpu()
    assert_close(repeated(lambda: ops.add(y, y)), 8 * a)


def test_repeated_calls_on_a_nets_weights_and_blobs_stay_live():
    net = hn.Net(definition(classifier()), hn.TEST)
    (weights, bias), data, conv = net.params["conv"], net.blobs["data"], net.blobs["conv"]
    for value in (1, 2, 3):
        repeated(lambda: ops.fill(weights, 0))
        repeated(partial(ops.fill, bias, value))
        repeated(partial(ops.fill, data, value))
        net.forward()
        repeated(lambda: ops.add(bias, bias))  # Reading must not clear the way for a write.
        ops.fill(bias, -7)
        assert_close(repeated(lambda: ops.add(conv, conv)), np.full(conv.shape, 2 * value))


@pytest.mark.parametrize("side", [5, 300])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda y, x: ops.add(y, y, y), lambda y, x: y + y),
        (lambda y, x: ops.add(x, y, y), lambda y, x: x + y),
        (lambda y, x: ops.transpose(y, y), lambda y, x: y.T),
        (lambda y, x: ops.gemm(y, x, out=y), lambda y, x: y @ x),
        (lambda y, x: ops.gemm(x, y, beta=1, out=y), lambda y, x: x @ y + y),
        (lambda y, x: ops.gemm(x, x, beta=1, out=y), lambda y, x: x @ x + y),
        (lambda y, x: ops.gemm(y, x, alpha=2, beta=3, out=y), lambda y, x: 2 * y @ x + 3 * y),
    ],
)
def test_out_may_be_an_operand_every_time(call, expected, side):
    start, other = random(2, side, side) / np.float32(side**0.5)
    y, x = hn.Tensor(start.copy()), hn.Tensor(other)
    for _ in range(3):
        y.assign(start)
        assert_close(call(y, x), expected(start, other))


def test_out_may_overlap_an_operand_every_time():
    memory = np.zeros(1001, np.float32)
    x, out = hn.Tensor(memory[:-1]), hn.Tensor(memory[1:])
    for _ in range(3):
        memory[...] = random(1001)
        assert_close(ops.add(x, x, out), 2 * random(1001)[:-1])


def test_copy_sequence_may_shift_a_tensor_in_place_every_time():
    start = random(2, 9, 40)
    x = hn.Tensor(start.copy())
    for _ in range(3):
        x.assign(start)
        assert_close(ops.copy_sequence(x, x, 2, 8, dst_start=1), start[:, [0, *range(8)]])


def test_fill_plans_once_for_all_values():
    x = ops.fill(hn.Tensor(random(7, 3)), 0.0)
    plans = dispatch._plan.cache_info().misses
    for value in np.float32([-0.0, 1.5, np.nan, -np.inf]):
        assert ops.fill(x, value).get().tobytes() == np.full((7, 3), value).tobytes()
    assert dispatch._plan.cache_info().misses == plans


def test_threads_may_repeat_one_call():
    def products(seed):
        a = random(seed, 120, 120)[-1] / 11
        x = hn.Tensor(a)
        for _ in range(30):
            assert_close(ops.gemm(x, x), a @ a)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(products, range(1, 5)))
