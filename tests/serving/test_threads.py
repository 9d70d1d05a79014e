import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.cgroups import cpu_quota
from hybridnet.device import CPU, thread_count
from hybridnet.net import parameters
from tests.serving.scripts import image, run_script, small_net

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and affinities")


@contextmanager
def switching_every(seconds):
    usual = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def expected(net, x):
    """In NumPy, from the weights as they are."""
    (a, a_bias), (out, out_bias) = ([blob.get() for blob in x] for x in net.params.values())
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    hidden = np.maximum(np.tensordot(windows, a, [(1, 4, 5), (1, 2, 3)]) + a_bias, 0)
    return (hidden @ out[:, :, 0, 0].T + out_bias).transpose(0, 3, 1, 2)


def is_close(a, b):
    return a.shape == b.shape and np.abs(a - b).max() <= 1e-4 * np.abs(b).max()


@pytest.mark.parametrize("threads", [1, 3])
def test_four_threads_send_3000_inputs_through_one_net(threads):
    net, inputs = small_net(threads=threads), [image(i, 12 + i % 20) for i in range(3000)]
    with switching_every(1e-5), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net.run, inputs))
    pairs = zip(inputs, results, strict=True)
    assert sum(not is_close(y["out"], expected(net, x)) for x, y in pairs) == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pass_lets_go_of_the_gil(threads):
    """Nothing else in this loop would: NumPy keeps it for so few values."""
    net = small_net(threads=threads)
    net.forward()
    go, has_run = threading.Lock(), []
    go.acquire()
    threading.Thread(target=lambda: has_run.append(go.acquire())).start()
    with switching_every(1000):
        go.release()
        for _ in range(100_000):
            if has_run or not net.forward():
                break
        assert has_run


@contextmanager
def serving(net):
    """Yield the list of inputs and results, which grows while three threads run the net."""
    is_over, answers = threading.Event(), []

    def serve(x):
        while not is_over.is_set():
            answers.append((x, net.run(x)["out"]))

    with switching_every(1e-5), ThreadPoolExecutor(3) as pool:
        servers = [pool.submit(serve, image(0, side)) for side in (8, 9, 10)]
        try:
            yield answers
        finally:
            is_over.set()
    for server in servers:
        server.result()


@pytest.mark.parametrize("write", ["view", "assign", "set", "op"])
def test_a_write_reaches_the_next_call_while_others_run(write):
    net, x = small_net(threads=1), image()
    blob = net.params["a"][0]
    with serving(net):
        for seed in range(100):
            values = np.random.default_rng(seed % 2).standard_normal(blob.shape, np.float32)
            if write == "view":
                blob.data[...] = values
            elif write == "op":
                hn.ops.add(hn.Tensor(values), hn.Tensor(values), out=blob)
            else:
                getattr(blob, write)(values.copy())
            assert is_close(net.run(x)["out"], expected(net, x))


def test_a_pass_in_the_middle_of_a_write_is_forgotten():
    net, x = small_net(), image()
    blob = net.params["a"][0]
    memory = blob.storage.write(CPU, blob.size, overwrite=False)
    net.run(x)
    memory *= -1
    blob.storage.written()
    assert is_close(net.run(x)["out"], expected(net, x))


def test_a_call_during_the_first_load_waits_for_it(tmp_path, monkeypatch):
    net, x, read_weights = small_net(), image(0, 20), parameters.read_weights
    net.save(tmp_path / "weights")
    with ThreadPoolExecutor(1) as pool:
        calls = []

        def slowly(path):
            calls.append(pool.submit(net.run, x))
            wait(calls, 0.1)
            return read_weights(path)

        monkeypatch.setattr(parameters, "read_weights", slowly)
        net.copy_from(tmp_path / "weights")
        assert is_close(calls[0].result()["out"], expected(net, x))


def test_calls_see_all_of_a_new_weights_file_or_none(tmp_path):
    net, other = small_net(threads=1), small_net()
    for blobs in other.params.values():
        blobs[0].data[...] *= -2
    net.save(tmp_path / "0")
    other.save(tmp_path / "1")
    with serving(net) as answers:
        for turn in range(60):
            net.copy_from(tmp_path / str(turn % 2))
            net.run(image())
    first = small_net()
    assert answers
    for x, y in answers[:: 1 + len(answers) // 1000]:
        assert is_close(y, expected(first, x)) or is_close(y, expected(other, x))


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_are_zeros_to_every_thread_but_not_to_the_caller(threads, build):
    """Arithmetic on one takes a hundred times as long."""
    net = small_net(threads=threads)
    net.params["out"][0].data[...] = 1e-39
    assert not net.run(1e20 * image(0, 200))["out"].any()
    assert np.float32(1e-39) * np.float32(2) > 0


def test_the_thread_count_can_change():
    net = small_net(threads=1)
    before = net.run(image())["out"]
    net.threads = 3
    assert is_close(net.run(image())["out"], before) and net._engine.target.threads == 3
    with pytest.raises(hn.DeviceError, match="threads"):
        net.threads = 0


@on_linux
def test_helpers_sleep_between_calls_even_where_openmp_would_spin():
    states = run_script(
        """
        import os, time
        from pathlib import Path
        from tests.serving.scripts import image, small_net

        net = small_net(threads=2)
        others = set(os.listdir("/proc/self/task"))
        for _ in range(50):
            net.run(image(0, 64))

        def states():
            helpers = set(os.listdir("/proc/self/task")) - others
            return [Path("/proc/self/task", x, "stat").read_text().split()[2] for x in helpers]

        for _ in range(100):
            time.sleep(0.05)
            if states() == ["S", "S"]:
                break
        print(*states())
        """,
        GOMP_SPINCOUNT="infinite",
    )
    assert states.split() == ["S", "S"]


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "cores"),
    [
        ("0::/", ["/ v2 cgroup2 rw"], {"v2/cpu.max": "150000 100000"}, 1.5),
        ("0::/", ["/ v2 cgroup2 rw"], {"v2/cpu.max": "max 100000"}, np.inf),
        (
            "0::/pod/box/app",
            [r"/ v\0402 cgroup2 rw"],
            {"v 2/pod/cpu.max": "2 1", "v 2/pod/box/cpu.max": "3 1", "v 2/other/cpu.max": "1 1"},
            2,
        ),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/docker/id/job\n0::/",
            ["/ set cgroup rw,cpuset", "/docker/id v1 cgroup rw,cpu,cpuacct", "/ v2 cgroup2 rw"],
            {
                "v1/cpu.cfs_quota_us": "-1",
                "v1/cpu.cfs_period_us": "100",
                "v1/job/cpu.cfs_quota_us": "50",
                "v1/job/cpu.cfs_period_us": "100",
            },
            0.5,
        ),
        ("0::/", ["/outside v2 cgroup2 rw"], {"v2/cpu.max": "4 1"}, 4),
    ],
)
def test_the_tightest_quota_counts(tmp_path, groups, mounts, files, cores):
    lines = (
        f"30 20 0:26 {root} {tmp_path}/{folder} rw shared:4 - {kind} cgroup {options}\n"
        for root, folder, kind, options in map(str.split, mounts)
    )
    for name, text in {"cgroup": groups, "mountinfo": "".join(lines), **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores
    assert cpu_quota(tmp_path / "absent") == np.inf


def test_the_default_follows_the_quota_unless_the_environment_says(monkeypatch):
    monkeypatch.setattr(hn.device, "cpu_quota", lambda: 0.5)
    for text, threads in [("", 1), ("0", 1), ("many", 1), ("5", 5), (" 3,1", 3)]:
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert thread_count() == threads


USES = {
    "torch": "assert torch.ones(300, 300).mm(torch.ones(300, 300)).exp2().isinf().all()",
    "cv2": "assert (cv2.GaussianBlur(np.full((900, 900), 7, 'u1'), (5, 5), 0) == 7).all()",
    "onnxruntime": """
        with tempfile.TemporaryDirectory() as folder:
            hn.export_onnx(net, f"{folder}/net.onnx")
            (y,) = onnxruntime.InferenceSession(f"{folder}/net.onnx").run(None, {"data": x})
        np.testing.assert_allclose(y, first, atol=1e-4)""".replace("\n        ", "\n"),
}


@pytest.mark.parametrize("order", [1, -1])
def test_it_shares_a_process_with_other_runtimes(order):
    if not (others := list(filter(find_spec, USES))):
        pytest.skip("neither PyTorch, OpenCV nor ONNX Runtime is installed")
    ours = "from tests.serving.scripts import *; net = small_net(threads=2); net.run(image())"
    check = "assert np.array_equal(net.run(x)['out'], first) and np.float32(1e-39) * 2 > 0"
    lines = [ours, *(f"import {name}" for name in others)][::order]
    lines += ["import tempfile", "x = image(0, 64)", "first = net.run(x)['out']"]
    lines += [line for name in others for line in (USES[name], check)]
    run_script("\n".join(lines), ORT_DISABLE_TELEMETRY="1")
