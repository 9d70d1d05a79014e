import gc
import tracemalloc

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.formats.caffemodel import write_weights
from hybridnet.plan import backend
from tests.net.definitions import definition
from tests.serving.scripts import image, small_net

HUGE = (12_000, 3, 16, 16)  # Past the size that is worth giving back.


@pytest.fixture
def traced():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()


@pytest.mark.parametrize("method", ["run", "forward"])
def test_ever_new_sizes_leave_no_more_objects_behind(method):
    """`python -m bench.memory` does this at full length, and measures the whole process."""
    net, counts = small_net(), []
    for side in range(4, 4 + 3 * 70):
        x = np.ones((1, 3, side, 5), np.float32)
        net.run(x) if method == "run" else net.forward(data=x)
        if side % 70 == 3:
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[2] - counts[1] < 70


@pytest.mark.parametrize("method", ["run", "forward"])
def test_one_huge_input_is_not_paid_for_ever_after(method, traced):
    net = small_net(threads=1)
    call = net.run if method == "run" else lambda x: net.forward(data=x)
    call(image(0, 1800))
    assert traced() > 30
    for _ in range(40):
        call(image())
    assert traced() < 10


def test_a_net_recovers_from_a_size_that_no_memory_holds():
    net = small_net()
    net.blobs["data"].reshape(1, 3, 10_000, 10_000)
    net.reshape()
    assert net.forward(data=image(), blobs=["a"])["a"].any()
    assert max(blob.storage.host.size for blob in net.blobs.values()) < 10_000


def test_shrinking_keeps_the_values_that_fit(gpu):
    for device in ("cpu", gpu):
        blob = hn.Blob.zeros(HUGE)
        blob.data[0] = 7
        blob.storage.move(device, 768, discard=False)
        blob.reshape(1, 768)
        assert blob.storage.host.size == 768 and (blob.get() == 7).all()
        blob.reshape(*HUGE)
        assert (blob.data[0] == 7).all()


def test_a_view_stays_live_and_the_memory_goes_after_it():
    net = small_net()
    blob = net.blobs["data"]
    blob.reshape(*HUGE)
    view = blob.data
    blob.reshape(1, 3, 16, 16)
    view[0] = image()[0]
    np.testing.assert_array_equal(net.forward()["out"], net.run(image())["out"])
    del view
    np.testing.assert_array_equal(blob.data, image())
    assert blob.storage.host.size == blob.size


def test_results_and_views_outlast_a_larger_pass():
    net = small_net()
    fresh, view, fed = (
        net.run(image())["out"],
        net.forward(data=image())["out"],
        net.blobs["data"].data,
    )
    net.forward(data=image(1, 100))
    net.run(image(2))
    np.testing.assert_array_equal(view, fresh)
    np.testing.assert_array_equal(fed, image())


def test_a_file_that_also_has_diffs_is_not_kept_for_its_weights(tmp_path):
    model = definition("""
        input: "x" input_shape { dim: [1, 100] }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
                inner_product_param { num_output: 100 bias_term: false } }""")
    values = np.ones((100, 100), np.float32)
    for diffs in ([], [[values]]):
        write_weights(path := tmp_path / "net.caffemodel", "", [(model.layer[0], [values])], diffs)
        holder = weights = hn.Net(model, path).params["fc"][0].read()
        while isinstance(holder, np.ndarray):
            holder = holder.base
        assert isinstance(holder, memoryview) == (not diffs) and (weights == 1).all()


def test_a_large_workspace_does_not_double(monkeypatch):
    monkeypatch.setattr(backend, "empty_on", lambda _, size: np.broadcast_to(0, size))
    workspaces = backend.Workspaces()
    for size, expected in (
        (100, 200),
        (200, 200),
        (201, 402),
        (2**30, 2**30),
        (2**30 + 1, 2**30 + 1),
    ):
        workspaces.give_back("cpu", workspace := workspaces.take("cpu", size))
        assert workspace.size == expected
