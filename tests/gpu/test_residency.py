import contextlib
import types

import numpy as np
import pytest

import hybridnet as hn
from hybridnet import ops


@contextlib.contextmanager
def copies(up=0, down=0):
    before = hn.transfer_stats()
    yield
    after = hn.transfer_stats()
    assert [after[x] - before[x] for x in ("to_gpu_copies", "to_cpu_copies")] == [up, down]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape).copy()


def on_gpu(array):
    tensor = hn.Tensor(array)
    tensor.move_to_gpu()
    return tensor


def test_mixed_operands_run_on_the_gpu_and_each_is_copied_once(gpu):
    a, b = hn.Tensor(ramp(2, 3)), on_gpu(ramp(2, 3))
    with copies(up=1):
        total = ops.add(a, b)
        for _ in range(3):
            ops.add(total, a, out=total)
    assert a.device == total.device == gpu
    with copies(down=1):
        assert total.get().tolist() == total.get().tolist() == (5 * ramp(2, 3)).tolist()
    assert total.device == gpu


def test_an_output_that_will_be_overwritten_moves_without_a_copy(gpu):
    a, out = on_gpu(ramp(4)), hn.Tensor(ramp(4))
    with copies():
        ops.add(a, a, out=out)
    assert out.device == gpu


def test_an_output_that_is_partly_kept_is_copied(gpu):
    src, out = on_gpu(ramp(1, 2, 2)), hn.Tensor(-ramp(1, 3, 2))
    with copies(up=1):
        ops.copy_sequence(src, out, 1, 1, src_start=1)
    assert out.get().tolist() == [[[2, 3], [-2, -3], [-4, -5]]]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_moves_copy_once_and_count_bytes(dtype, gpu):
    values, tensor = np.array([1, -1, 2**30], dtype), hn.Tensor()
    before = hn.transfer_stats()["to_gpu_bytes"]
    with copies(up=1):
        tensor.set(values, force_gpu=True)
        tensor.move_to_gpu()
    assert hn.transfer_stats()["to_gpu_bytes"] - before == 12
    values[0] = 9  # On a GPU, `set` does not share.
    with copies(down=1):
        assert str(tensor).startswith(
            f"Tensor(shape=(3,), dtype={values.dtype}, device='cuda:0', [1"
        )
        tensor.move_to_cpu()
    assert (tensor.device, tensor.get().tolist()) == ("cpu", [1, -1, 2**30])


def test_discard_saves_the_copy(gpu):
    tensor = hn.Tensor(ramp(5))
    with copies():
        tensor.move_to_gpu(discard=True)
        ops.fill(tensor, 3)
        tensor.move_to_cpu(discard=True)
    assert (tensor.device, tensor.shape) == ("cpu", (5,))


def test_a_host_view_stays_live_in_both_directions(gpu):
    tensor = on_gpu(ramp(3))
    view = np.asarray(tensor)
    with copies():  # Looking changes nothing.
        ops.add(tensor, tensor)
    view[0] = 10
    with copies(up=1, down=1):
        ops.add(tensor, tensor, out=tensor)
    assert view.tolist() == [20, 2, 4]
    view[1] = 7
    del view
    assert ops.add(tensor, tensor).get().tolist() == [40, 14, 8]


def test_operands_on_two_gpus_are_refused(gpu, is_emulated):
    if not is_emulated:
        pytest.skip("needs the emulator's second GPU")
    a, b = on_gpu(ramp(3)), on_gpu(ramp(3))
    ops.add(b, b, out=b)
    b.move_to_gpu(1)
    with pytest.raises(hn.DeviceError, match="cuda:0 and cuda:1"):
        ops.add(a, b)
    assert ops.add(b, b).get().tolist() == [0, 4, 8]


def test_the_mode_sets_where_new_tensors_start_and_nothing_else(gpu):
    old = hn.Tensor(ramp(3))
    hn.set_mode_gpu()
    assert hn.Tensor(ramp(3)).device == gpu
    assert ops.add(old, old).device == ops.fill(old, 1).device == "cpu"


def test_a_gpu_that_is_not_there_is_named(gpu):
    for ask in (lambda: hn.set_device(99), lambda: hn.Tensor([1]).move_to_gpu(99)):
        with pytest.raises(hn.DeviceError, match="no device cuda:99"):
            ask()


@pytest.mark.parametrize(
    "call",
    [
        lambda t: ops.gemm(t(5, 7), t(5, 9), trans_a=True, alpha=2, beta=0.5, out=t(7, 9)),
        lambda t: ops.gemv(t(5, 7), t(7)),
        lambda t: ops.gemv(t(5, 7), t(5), trans_a=True),
        lambda t: ops.conv2d(t(1, 3, 5, 6), t(4, 3, 3, 3), t(4), pad=1),
        lambda t: ops.im2col(t(2, 2, 4, 9), (2, 3), 2, 1),
        lambda t: ops.col2im(t(1, 8, 8, 2), (1, 2, 9, 3), 2),
        lambda t: ops.max_pool(t(1, 2, 4, 6), 2),
        lambda t: ops.average_pool(t(1, 2, 4, 6), 3, 1, 1),
        lambda t: ops.upsample(t(1, 2, 3, 2), 2),
        lambda t: ops.transpose(t(9, 33)),
        lambda t: ops.fill(t(3, 4), -2, sample=1),
        lambda t: ops.copy_sequence(t(2, 4, 5), t(3, 3, 6), 2, 2, 1, -2, 3, 2, 1),
    ],
)
def test_public_ops_agree_on_both_backends(call, gpu):
    result = call(lambda *shape: on_gpu(ramp(*shape)))
    assert result.device == gpu
    np.testing.assert_allclose(result.get(), call(lambda *shape: hn.Tensor(ramp(*shape))), 1e-5)


@pytest.fixture(params=["torch", "cupy"])
def library(request, real_gpu):
    """Another array library, with what differs between them."""
    module = pytest.importorskip(request.param)
    if request.param == "cupy":
        return types.SimpleNamespace(
            array=module.asarray,
            from_dlpack=module.from_dlpack,
            side_stream=lambda: module.cuda.Stream(non_blocking=True),
        )
    return types.SimpleNamespace(
        array=lambda x: module.as_tensor(x, device=real_gpu),
        from_dlpack=module.from_dlpack,
        side_stream=lambda: module.cuda.stream(module.cuda.Stream()),
    )


def by_interface(array):
    return types.SimpleNamespace(
        owner=array, __cuda_array_interface__=array.__cuda_array_interface__
    )


def address_of(array):
    return array.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("offered", [lambda x: x, by_interface], ids=["dlpack", "interface"])
def test_memory_is_shared_with_another_library(offered, library):
    theirs = library.array(ramp(4))
    with copies():
        ours = hn.Tensor(offered(theirs))
        total = ops.add(ours, ours, out=ours)
        views = library.from_dlpack(total), library.array(by_interface(total))
    assert [address_of(view) for view in views] == [address_of(theirs)] * 2
    assert ours.get().tolist() == [0, 2, 4, 6]
    theirs += 1
    assert ours.get().tolist() == [1, 3, 5, 7]


def test_dlpack_orders_the_work_of_another_stream(library):
    with library.side_stream():
        theirs = library.array(np.zeros(2**26, np.float32))
        for _ in range(50):  # Long enough to be still running.
            theirs += 1
        ours = hn.Tensor(theirs)
        for _ in range(10):
            ops.add(ours, ours, out=ours)
        assert float(library.from_dlpack(ours).min()) == 50 * 2**10


def test_a_smaller_write_keeps_the_values_beyond_it(gpu):
    tensor = ops.fill(on_gpu(ramp(4)), 7)
    tensor.resize([2])
    ops.fill(tensor, 1).resize([4])
    assert tensor.get().tolist() == [1, 1, 7, 7]


def test_a_tensor_made_from_one_on_a_gpu_shares_it(gpu):
    first = on_gpu(ramp(3))
    with copies():
        second = ops.fill(hn.Tensor(first), 5)
    assert (second.device, first.get().tolist()) == (gpu, [5, 5, 5])
