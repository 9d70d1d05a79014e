import numpy as np
import pytest

import hybridnet as hn


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_contiguous_array_is_shared(dtype):
    array = np.arange(6, dtype=dtype).reshape(2, 3)
    tensor = hn.Tensor(array)
    array[0, 0] = 9
    assert tensor.dtype == dtype
    assert tensor.get()[0, 0] == 9
    assert np.shares_memory(np.asarray(tensor), array)
    assert np.shares_memory(np.from_dlpack(tensor), array)
    assert not np.shares_memory(tensor.get(), array)


def test_anything_else_is_converted():
    read_only = np.ones(3, np.float32)
    read_only.flags.writeable = False
    for values in (read_only, np.ones(3), np.ones(6, np.float32)[::2], [1, 1, 1]):
        tensor = hn.Tensor(values)
        np.asarray(tensor)[0] = 5
        assert (tensor.dtype, tensor.get().tolist(), values[0]) == (np.float32, [5, 1, 1], 1)


@pytest.mark.parametrize("values", ["text", [[1], [2, 3]], [1j], None])
def test_what_is_not_real_numbers_is_refused(values):
    with pytest.raises(hn.ShapeError):
        hn.Tensor(values)


def test_printing_gives_shape_type_device_and_first_values():
    assert str(hn.Tensor(np.arange(8.0).reshape(2, 4))) == (
        "Tensor(shape=(2, 4), dtype=float32, device='cpu', [0, 1, 2, 3, 4, 5, ...])"
    )


def test_a_view_keeps_its_memory_across_a_growing_reshape():
    blob = hn.Blob(np.arange(4.0))
    view = blob.data
    blob.reshape(1000, 1000)
    blob.data[...] = 7
    assert view.tolist() == [0, 1, 2, 3]
    assert (blob.num, blob.channels, blob.height, blob.count) == (1000, 1000, 1, 10**6)
