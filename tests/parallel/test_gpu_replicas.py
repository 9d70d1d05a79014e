from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.cli import main
from hybridnet.features import Extractor
from tests.jobs import tiny_models as tiny
from tests.parallel.runs import (
    LIGHT,
    PLAIN,
    SHIFTED,
    alone,
    assert_close,
    assert_identical,
    weights_in,
    weights_of,
    write,
)

NORMED = 'layer { name: "norm" type: "BatchNorm" bottom: "data" top: "data" }' + LIGHT


@pytest.fixture(params=["0,0", "0,1"])
def pair(request, gpu):
    from hybridnet import cuda

    if request.param == "0,1" and cuda.gpu_count() < 2:
        pytest.skip("this machine has one GPU")
    return request.param


def test_gpu_replicas_give_the_weights_of_one_larger_batch(pair, is_emulated):
    body = LIGHT if is_emulated else PLAIN
    expected = alone(4, 20, body=body)
    solver = hn.ParallelSolver(write(2, body), [f"cuda:{x}" for x in pair.split(",")])
    solver.step(19)
    before = hn.transfer_stats()["to_cpu_bytes"]
    solver.step(1)
    assert hn.transfer_stats()["to_cpu_bytes"] - before <= 32  # Losses, and no gradient.
    assert_close(weights_of(solver.net), weights_of(expected.net))
    assert_identical(solver)
    assert hn.Tensor().device == "cpu"


@pytest.mark.parametrize("devices", [["cpu", "cuda:0"], ["cuda:0", "cuda:0", "cpu"]])
def test_cpu_and_gpu_replicas_stay_identical(devices, gpu):
    settings = {"body": NORMED, "clip_gradients": 0.5}
    expected = hn.ParallelSolver(write(2, **settings), ["cpu"] * len(devices))
    expected.step(2)
    solver = hn.ParallelSolver(write(2, **settings), devices)
    solver.step(1)
    assert_identical(solver)
    solver.snapshot()
    solver = hn.ParallelSolver(write(2, **settings), devices[::-1])
    solver.restore("run_iter_1.solverstate")
    solver.step(1)
    assert_identical(solver)
    assert_close(weights_of(solver.net), weights_of(expected.net))


def test_a_python_layer_keeps_its_diff_among_gpu_replicas(gpu):
    expected = alone(4, 3, body=SHIFTED)
    solver = hn.ParallelSolver(write(2, SHIFTED), ["cuda:0", "cuda:0"])
    solver.step(3)
    assert_close(weights_of(solver.net), weights_of(expected.net))


def test_set_data_goes_to_each_gpu(pair):
    solver = hn.ParallelSolver(write(2, LIGHT), list(map(int, pair.split(","))))
    before = hn.transfer_stats()["to_gpu_copies"]
    solver.set_data("label", labels := np.array([[0, 1], [2, 0]], np.float32))
    assert hn.transfer_stats()["to_gpu_copies"] == before + 2
    assert [x.blobs["label"].device[-1] for x in solver.nets] == pair.split(",")
    np.testing.assert_array_equal(solver.get_data("label"), labels)


def test_the_command_trains_on_each_gpu(pair):
    expected = alone(4, 2, body=LIGHT)
    assert main(["train", "--solver", write(2, LIGHT, max_iter=2), "--gpu", pair]) == 0
    assert_close(weights_in("run_iter_2.caffemodel"), weights_of(expected.net))


def test_extract_deals_batches_to_each_gpu(pair, monkeypatch):
    tiny.write_model(Path())
    tiny.write_photos(Path("in"), 5)[2].write_bytes(b"damaged")
    command = ["extract", "in", "--model=net.prototxt", "--weights=net.caffemodel"]
    assert main([*command, "--batch-size=2", "--gpu=0", "-o", "one"]) == 3
    sizes, run = {}, Extractor.run
    monkeypatch.setattr(
        Extractor, "run", lambda self, x: sizes.setdefault(self, []).append(len(x)) or run(self, x)
    )
    assert main([*command, "--batch-size=2", "--gpu", pair, "-o", "two"]) == 3
    assert sorted(sizes.values()) == [[1], [2, 1]]
    for ending in ("npy", "txt", "json"):
        assert Path(f"two.{ending}").read_bytes() == Path(f"one.{ending}").read_bytes()
