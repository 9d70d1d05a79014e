"""A repeated `run` takes a shorter way, which must notice all that the first one would."""

import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest

import hybridnet as hn
from hybridnet import host_memory
from hybridnet.net import interface
from tests.net.definitions import definition

MODEL = """
layer { name: "in" type: "Input" top: "a" top: "b" input_param { shape { dim: [1, 3, 9, 9] } } }
layer { name: "sum" type: "Eltwise" bottom: "b" bottom: "a" top: "sum"
  eltwise_param { coeff: [1, 2] } }
layer {
  name: "conv" type: "Convolution" bottom: "sum" top: "conv"
  convolution_param { num_output: 200 kernel_size: 3 weight_filler { type: "msra" } }
}
layer { name: "flat" type: "Flatten" bottom: "conv" top: "flat" }
"""
OUTPUTS = ["sum", "flat"]


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "net.prototxt").write_text(MODEL)
    return path


@pytest.fixture
def net(model):
    net = hn.Net(model)
    net.run(inputs(0), OUTPUTS)
    return net


def inputs(seed):
    a, b = np.random.default_rng(seed).standard_normal((2, 1, 3, 9, 9), np.float32)
    return {"a": a, "b": b}


def assert_runs_as_forward(net, arrays, outputs=OUTPUTS):
    results = net.run(arrays, outputs)
    net.forward(**arrays)
    assert list(results) == outputs
    for name, values in results.items():
        np.testing.assert_allclose(values, net.blobs[name].get(), atol=1e-4, strict=True)


def test_the_same_request_skips_the_lookups_and_gives_fresh_arrays(net, monkeypatch):
    monkeypatch.setattr(interface, "run_on_arrays", None)
    first = net.run(inputs(1), OUTPUTS)
    kept = first["flat"].copy()
    assert_runs_as_forward(net, pickle.loads(pickle.dumps(inputs(2))))
    np.testing.assert_array_equal(first["flat"], kept)


@pytest.mark.parametrize(
    "change",
    [
        np.float64,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x.repeat(2, 0),
        lambda x: x.astype(">f4"),
    ],
)
def test_other_arrays_take_the_usual_way(net, change):
    assert_runs_as_forward(net, {name: change(x) for name, x in inputs(1).items()})


@pytest.mark.parametrize("outputs", [["flat", "sum"], ["conv"], ["conv", "flat"], ["a", "sum"]])
def test_other_outputs(net, outputs):
    for seed in (1, 2):
        net.run(inputs(0), outputs)
        assert_runs_as_forward(net, inputs(seed), outputs)


def test_a_written_weight_is_used(net):
    view = net.params["conv"][0].data
    for _ in range(3):
        net.run(inputs(0), OUTPUTS)
        view *= -2
        assert_runs_as_forward(net, inputs(1))


@pytest.mark.parametrize("place", [0, 100, 242])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_an_input_that_is_not_finite_is_refused(net, place, fault):
    (arrays := inputs(1))["b"].flat[place] = fault
    with pytest.raises(hn.ShapeError, match="'b' holds NaN or infinity"):
        net.run(arrays, OUTPUTS)


def test_missing_and_unknown_inputs_are_refused(net):
    with pytest.raises(hn.UnknownNameError, match="'c'"):
        net.run({"a": inputs(1)["a"], "c": inputs(1)["b"]}, OUTPUTS)
    net.run(inputs(0), OUTPUTS)
    with pytest.raises(hn.ShapeError, match="also takes"):
        net.run(inputs(1)["a"], OUTPUTS)


def test_a_file_that_fails_to_load_forbids_running(net, model):
    with pytest.raises(hn.ModelError):
        net.copy_from(model)
    with pytest.raises(hn.ModelError, match="gave no weights"):
        net.run(inputs(1), OUTPUTS)


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_planning_leaves_the_collector_as_it_was(model, switch):
    switch()
    try:
        net = hn.Net(model)
        with pytest.raises(hn.ShapeError):
            net.run({name: x[:, :, :1] for name, x in inputs(0).items()})
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()


def test_a_first_result_imports_nothing_for_other_jobs(net, model, tmp_path):
    net.save(weights := tmp_path / "net.caffemodel")
    script = (
        "import sys, numpy as np, hybridnet as hn; x = np.ones((1, 3, 9, 9), 'f');"
        "hn.load(*sys.argv[1:]).run({'a': x, 'b': x}); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, model, weights], text=True)
    slow = {"PIL.Image", "numpy.random", "concurrent.futures", "hybridnet.solver", "h5py"}
    assert "hybridnet.cpu" in modules and not slow.intersection(modules.split())


def test_an_input_that_a_later_layer_overwrites_can_be_an_output():
    net = hn.Net(
        definition("""
        input: "a" input_shape { dim: [1, 3, 2] }
        layer { name: "flat" type: "Flatten" bottom: "a" top: "flat" }
        layer { name: "relu" type: "ReLU" bottom: "flat" top: "flat" }""")
    )
    x = np.float32([[[1, -1]] * 3])
    for _ in range(2):
        np.testing.assert_array_equal(net.run(x, ["a"])["a"], x.clip(0), strict=True)


def test_a_load_during_another_threads_run_forbids_the_next(model, monkeypatch):
    net, run_on_arrays = hn.Net(model), interface.run_on_arrays

    def overtaken(*arguments):
        with pytest.raises(hn.ModelError):
            net.copy_from(model)
        return run_on_arrays(*arguments)

    monkeypatch.setattr(interface, "run_on_arrays", overtaken)
    net.run(inputs(0), OUTPUTS)
    with pytest.raises(hn.ModelError, match="gave no weights"):
        net.run(inputs(1), OUTPUTS)


def test_a_reshaped_weight_is_noticed_after_another_net_has_read_it(net, model):
    (twin := hn.Net(model)).share_with(net)
    net.params["conv"][0].reshape(100, 3, 3, 3)
    twin.run(inputs(0), OUTPUTS)
    with pytest.raises(hn.ShapeError, match="bias"):
        net.run(inputs(0), OUTPUTS)


def test_a_weight_in_view_is_compared_once_in_a_run(net, monkeypatch):
    view, compared = net.params["conv"][0].data, []
    net.run(inputs(0), OUTPUTS)
    monkeypatch.setattr(host_memory, "_same_bits", lambda a, b: compared.append(a.size) or True)
    net.run(inputs(0), OUTPUTS)
    assert compared == [view.size]


def test_old_packed_weights_are_freed_though_no_run_follows(net):
    old = weakref.ref(next(iter(net._engine.weights()._derived.values())))
    net.params["conv"][0].data[...] = 1
    net.forward()
    assert old() is None


def test_the_larger_jobs_are_there_as_modules_too():
    script = "import hybridnet as hn; hn.solver.Solver, hn.features, hn.finetuning, hn.parallel"
    subprocess.run([sys.executable, "-c", script], check=True)
