import json

import numpy as np
import pytest

import hybridnet as hn
from hybridnet import cpu
from tests.net.definitions import definition

needs_int8 = pytest.mark.skipif("int8" not in cpu.precisions("cpu"), reason="no int8 instructions")
needs_bf16 = pytest.mark.skipif("bf16" not in cpu.precisions("cpu"), reason="no bf16 instructions")


def layer(name, bottom, outputs, kernel):
    return f"""
    layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}"
             convolution_param {{ num_output: {outputs} kernel_size: {kernel}
                                  weight_filler {{ type: "msra" }} }} }}
    layer {{ name: "{name}/relu" type: "ReLU" bottom: "{name}" top: "{name}" }}"""


MODEL = f"""
    force_backward: true input: "data" input_shape {{ dim: 2 dim: 3 dim: 12 dim: 12 }}
    {layer("first", "data", 80, 3)} {layer("second", "first", 96, 1)}
    layer {{ name: "fc" type: "InnerProduct" bottom: "second" top: "fc"
             inner_product_param {{ num_output: 50 weight_filler {{ type: "xavier" }} }} }}"""
IMAGES = np.random.default_rng(0).uniform(-1, 1, (12, 3, 12, 12)).astype(np.float32)


def net_in(precision):
    hn.set_random_seed(0)
    return hn.Net(definition(MODEL), precision=precision)


def calibrated():
    net = net_in("int8")
    net.calibrate([{"data": IMAGES[:5]}, IMAGES[5:8]])
    return net


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@needs_bf16
@pytest.mark.parametrize("batch", [1, 4])
def test_bf16_rounds_and_stays_close(batch):
    got, expected = (net_in(x).run(IMAGES[:batch])["fc"] for x in ("bf16", "fp32"))
    assert 1e-4 < error(got, expected) < 1e-2


@needs_bf16
@pytest.mark.parametrize(("inputs", "exact_layers"), [(64, 4), (65, 0)])
def test_bf16_leaves_only_early_short_sums_in_float32(inputs, exact_layers):
    text = f'input: "c0" input_shape {{ dim: [1, {inputs}, 12, 12] }}'
    text += "".join(layer(f"c{i + 1}", f"c{i}", 64, 1) for i in range(5))
    x, results = np.random.default_rng(0).uniform(-1, 1, (1, inputs, 12, 12)), []
    for precision in ("bf16", "fp32"):
        hn.set_random_seed(0)
        net = hn.Net(definition(text), precision=precision)
        results.append(net.run(x, [f"c{i + 1}" for i in range(5)]).values())
    errors = list(map(error, *results))
    assert not any(errors[:exact_layers]) and all(1e-4 < x < 1e-2 for x in errors[exact_layers:])


@needs_int8
@pytest.mark.parametrize("batch", [1, 4])
def test_int8_stays_close_on_inputs_that_calibration_never_saw(batch):
    net, images = calibrated(), IMAGES[-batch:]
    got = net.run(images)["fc"]
    assert 1e-3 < error(got, net_in("fp32").run(images)["fc"]) < 4e-2
    np.testing.assert_array_equal(net.forward(data=images)["fc"], got)


@needs_int8
def test_gradients_in_int8_are_not_rounded_to_the_ranges_of_the_blobs():
    seed = {"fc": np.full((2, 50), 1e-4, np.float32)}
    diffs = []
    for net in (calibrated(), net_in("fp32")):
        net.forward(data=IMAGES[:2])
        diffs.append(net.backward(**seed)["data"].copy())
    assert error(*diffs) < 0.2  # A few ReLUs open or close.


def through_one_array(images):
    array = np.empty_like(images[:4])
    for start in range(0, len(images), len(array)):
        array[...] = images[start : start + len(array)]
        yield array
    array[...] = 0


@needs_int8
@pytest.mark.parametrize("in_batches", [lambda images: [images], through_one_array])
def test_a_layer_that_int8_would_spoil_stays_float32(in_batches):
    images = IMAGES + 300  # The first layer finds small differences between large values.
    nets = net_in("int8"), net_in("fp32")
    for net in nets:
        weights = net.params["first"][0].data
        weights -= weights.mean((1, 2, 3), keepdims=True)
    nets[0].calibrate(in_batches(images[:8]))
    assert [name for name, reach in nets[0].calibration.layers.items() if not reach] == ["first"]
    assert error(*(net.run(images[8:])["fc"] for net in nets)) < 4e-2


@needs_int8
def test_calibration_covers_silenced_layers_and_needs_no_labels():
    more = f"""
    input: "label" input_shape {{ dim: 2 }} {layer("aside", "first", 8, 3)}
    layer {{ name: "hush" type: "Silence" bottom: "aside" }}
    layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }}"""
    blobs = []
    for precision in ("int8", "fp32"):
        hn.set_random_seed(0)
        net = hn.Net(definition(MODEL + more), precision=precision)
        net.calibrate(IMAGES)
        net.forward(data=IMAGES[:2])
        blobs.append(net.blobs["aside"].data)
    assert net.calibration.layers.keys() == {"first", "second", "fc", "aside"}
    assert 1e-3 < error(*blobs) < 4e-2


@needs_int8
def test_calibration_asks_for_each_input_that_a_layer_with_weights_reads():
    other = 'input: "other" input_shape { dim: 2 dim: 3 dim: 5 dim: 5 }'
    net = hn.Net(definition(MODEL + other + layer("twin", "other", 8, 3)), precision="int8")
    with pytest.raises(hn.ShapeError, match=r"takes the inputs \['other'\]"):
        net.calibrate(IMAGES)


@needs_int8
def test_int8_refuses_to_run_without_a_calibration():
    net = net_in("int8")
    with pytest.raises(hn.ModelError, match=r"'first'.*calibrate"):
        net.run(IMAGES)
    with pytest.raises(hn.ModelError, match="at least one batch"):
        net.calibrate([])
    with pytest.raises(hn.ModelError, match="no calibration"):
        net.save_calibration("unwritten.json")


@needs_int8
def test_a_saved_calibration_serves_the_same_weights_only(tmp_path):
    first, second, path = calibrated(), net_in("int8"), tmp_path / "calibration.json"
    first.save_calibration(path)
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    second.load_calibration(path)
    np.testing.assert_array_equal(second.run(IMAGES)["fc"], first.run(IMAGES)["fc"])
    second.params["fc"][0].data[0, 0] += 1
    second.save_calibration(path)  # It is still that of the old weights.
    with pytest.raises(hn.ModelError, match="other weights"):
        second.load_calibration(path)


@needs_int8
@pytest.mark.parametrize("peak", [0, -1, float("nan"), "3", None, [1], 10**400])
def test_a_damaged_calibration_is_refused(peak, tmp_path):
    net, path = calibrated(), tmp_path / "calibration.json"
    net.save_calibration(path)
    content = json.loads(path.read_text())
    content["layers"]["fc"]["peak"] = peak
    path.write_text(json.dumps(content))
    with pytest.raises(hn.ModelError, match=r"calibration\.json"):
        net.load_calibration(path)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_cpu_without_the_instructions_refuses(precision, build):
    if precision in cpu.precisions("cpu"):
        assert build != "baseline"
    else:
        with pytest.raises(hn.DeviceError, match=f"{precision}.*AVX-512"):
            net_in(precision)
