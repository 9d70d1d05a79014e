import itertools

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test
from PIL import Image

import hybridnet as hn
from bench import nets
from hybridnet.cli import main
from tests.gpu.test_residency import copies
from tests.net import test_liveness
from tests.net.definitions import classifier, definition
from tests.zoo_cases import CASES, TOLERANCE, open_case, relative_error

X = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)
# Twenty times the rounding of one operand: errors add up over some fifty layers.
NET_TOLERANCES = {"fp32": TOLERANCE, "tf32": 20 * 2**-11, "bf16": 20 * 2**-8}


@pytest.fixture
def net():
    return hn.Net(definition(classifier()), hn.TEST)


def test_a_pass_copies_its_input_up_and_only_what_is_read_down(net, gpu):
    expected = net.run(-X, ["conv", "prob"])
    net.to(gpu).forward(data=X)  # The weights go up once.
    with copies(up=1, down=1):
        np.testing.assert_allclose(net.forward(data=-X)["prob"], expected["prob"], 1e-4)
    with copies(down=1):
        np.testing.assert_allclose(net.blobs["conv"].data, expected["conv"], atol=1e-5)
    with copies(down=1):
        net.forward(start="fc")
    with copies(up=1, down=1):
        net.run(X)
    assert net.device == net.blobs["fc"].device == net.params["fc"][0].device == gpu


def test_a_net_follows_the_mode_unless_it_was_given_a_device(net, gpu):
    pinned = hn.Net(definition(classifier()), hn.TEST, device="cpu")
    hn.set_mode_gpu()
    for each in (net, pinned):
        each.forward(data=X)
    assert (net.blobs["prob"].device, pinned.blobs["prob"].device) == (gpu, "cpu")


def test_tensor_core_precisions_are_refused_on_the_cpu(gpu):
    net = hn.Net(definition(classifier()), hn.TEST, device=gpu, precision="tf32")
    with pytest.raises(hn.DeviceError, match="'tf32' is not available on cpu"):
        net.to("cpu")
    assert net.device == gpu


def test_a_tensor_too_large_to_index_is_refused(gpu):
    from hybridnet.graph import leaf
    from hybridnet.plan import Plan, Target
    from hybridnet.primitives.elementwise import clamp

    x = leaf("x", (2**31,))
    with pytest.raises(hn.ShapeError, match=r"2\*\*31"):
        Plan([x], [clamp(x, 0)], Target(gpu, 1))


def test_blobs_and_weights_stay_live_across_devices(gpu):
    class OnEitherDevice(test_liveness.NetAndTwin):
        devices = (gpu, "cpu")

    quick = settings(max_examples=15, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(OnEitherDevice, settings=quick)


def test_the_commands_take_a_gpu(gpu, tmp_path, capsys):
    (tmp_path / "net.prototxt").write_text(classifier())
    assert main(["time", str(tmp_path / "net.prototxt"), "--gpu=0", "--iterations=1"]) == 0
    assert main(["device_query", "--gpu=0"]) == 0
    assert main(["device_query", "--gpu=99"]) == 1
    printed = capsys.readouterr()
    assert all(text in printed.out for text in ("implicit_gemm", "cuda:0, fp32", "cuda:0: "))
    assert "no device cuda:99" in printed.err


@pytest.mark.parametrize("name", CASES)
def test_a_published_model_matches_its_reference(name, gpu, is_emulated):
    if is_emulated and name not in ("lenet_v1", "mtcnn_pnet"):
        pytest.skip("runs only on a real GPU")
    net, inputs, expected = open_case(name, device=gpu)
    if is_emulated:  # One image more than a matrix-vector kernel would take.
        inputs, expected = ({k: x[:5] for k, x in each.items()} for each in (inputs, expected))
        net.blobs["data"].reshape(*inputs["data"].shape)
    net.forward(list(expected), **inputs)
    for blob, reference in expected.items():
        assert relative_error(net.blobs[blob].data, reference) <= TOLERANCE, blob


@pytest.mark.parametrize("name", nets.SUITE)
def test_a_benchmark_net_matches_the_cpu(name, real_gpu, tmp_path):
    files = nets.write_caffe(name, tmp_path)
    on_cpu = hn.load(*files, device="cpu")
    logits = on_cpu.bottom_names["prob"][0]
    for precision, tolerance in NET_TOLERANCES.items():
        on_gpu = hn.load(*files, device=real_gpu, precision=precision)
        for batch in (1, 9):
            x = nets.images((batch, *on_cpu.blobs["data"].shape[1:]), seed=0)
            expected = on_cpu.run(x, logits)[logits]
            assert relative_error(on_gpu.run(x, logits)[logits], expected) <= tolerance


def test_extraction_matches_the_cpu(real_gpu, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (21, 240, 300, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(photos / f"{index}.png")
    model, weights = nets.write_caffe("mobilenet_v2", tmp_path)
    command = ["extract", str(photos), f"--model={model}", f"--weights={weights}", "--scale=0.01"]
    assert main([*command, "-o", str(tmp_path / "cpu.npy")]) == 0
    assert main([*command, "-o", str(tmp_path / "gpu.npy"), "--gpu=0"]) == 0
    assert relative_error(*(np.load(tmp_path / f"{x}.npy") for x in ("gpu", "cpu"))) <= TOLERANCE


def test_results_repeat_exactly(real_gpu, tmp_path):
    files = nets.write_caffe("resnet50", tmp_path)
    for precision, batch in itertools.product(NET_TOLERANCES, (1, 33)):
        net = hn.load(*files, device=real_gpu, precision=precision)
        x = nets.images((batch, 3, 224, 224), seed=0)
        assert len({net.run(x)["prob"].tobytes() for _ in range(20)}) == 1


def test_an_input_on_the_gpu_stays_there_and_is_never_written(net, gpu):
    expected, tensor = net.run(X)["prob"], hn.Tensor()
    tensor.set(X, force_gpu=True)
    net.to(gpu).forward()
    for run in (lambda: net.run(tensor), lambda: net.forward(data=tensor)):
        with copies(down=1):
            np.testing.assert_allclose(run()["prob"], expected, 1e-4)
    net.blobs["data"].set(tensor)
    net.forward(data=-X)
    np.testing.assert_array_equal(tensor.get(), X)
