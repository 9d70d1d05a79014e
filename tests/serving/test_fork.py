import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.forks import import_before_fork
from hybridnet.host_memory import HostMemory
from hybridnet.layers import stored_images, transform
from tests.jobs.tiny_models import write_photos
from tests.layers.single import single
from tests.layers.test_user_layers import python
from tests.serving.scripts import image, small_net
from tests.serving.test_threads import expected, is_close, on_linux, serving

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_child(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(30), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@on_linux
def test_a_child_starts_helpers_of_its_own():
    net, x = small_net(threads=3), image(0, 64)
    net.forward(data=x)
    y, tasks = in_child(lambda: (net.forward()["out"], os.listdir("/proc/self/task")))  # noqa: PTH208
    assert is_close(y, expected(net, x)) and len(tasks) > 1


def test_a_child_forked_while_other_threads_run_the_net():
    net = small_net(threads=2)
    with serving(net):
        for side in range(20, 26):
            x = image(0, side)
            assert is_close(in_child(lambda x=x: net.run(x)["out"]), expected(net, x))


def test_a_fork_waits_for_a_late_import(tmp_path, monkeypatch):
    (tmp_path / "slow_family.py").write_text("import sys, time; sys.begun.set(); time.sleep(0.2)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.begun", begun := threading.Event(), raising=False)
    threading.Thread(target=import_before_fork, args=["slow_family"]).start()
    assert begun.wait(30)
    assert in_child(lambda: import_before_fork("slow_family").__name__) == "slow_family"


def test_a_fork_does_not_hold_the_lock_of_logging_that_a_late_import_needs(tmp_path):
    (tmp_path / "logs.py").write_text(
        "import logging, sys, time; sys.begun.set(); time.sleep(0.2); logging.getLogger('late')"
    )
    script = """if True:
        from hybridnet.forks import import_before_fork
        import logging, os, sys, threading
        sys.begun = threading.Event()
        threading.Thread(target=import_before_fork, args=["logs"]).start()
        sys.begun.wait()
        os.fork()
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=30, check=True)


def test_no_lock_that_another_thread_held_is_locked_in_the_child():
    net, user = small_net(), single("Python", [2], text=python("Gain", python.__module__))
    engine, x = net._engine, image(0, 21)
    locks = [net._pass_lock, engine._lock, engine.runner._lock, engine.weights()._lock]
    locks += [net.params["a"][0].storage.lock, user._structure.layers[-1]._lock]
    turns = threading.Barrier(2)

    def hold():
        with ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            turns.wait()
            turns.wait()

    threading.Thread(target=hold).start()
    turns.wait()
    try:
        y, tripled = in_child(lambda: (net.forward(data=x)["out"], user.run(np.ones(1))["y0"]))
    finally:
        turns.wait()
    assert is_close(y, expected(net, x)) and tripled == 3


@pytest.mark.parametrize(
    ("module", "reader"), [(transform, "read_mean"), (stored_images, "LabelledList")]
)
def test_a_child_forked_while_another_net_reads_its_files(module, reader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", 1)
    np.save("mean.npy", np.ones((3, 8, 8), np.float32))
    (tmp_path / "list.txt").write_text("photos/000.png 5")
    (tmp_path / "net.prototxt").write_text("""layer { type: "ImageData" top: "x" top: "label"
        transform_param { mean_file: "mean.npy" } image_data_param { source: "list.txt" } }""")
    read, turns = getattr(module, reader), threading.Barrier(2, timeout=60)

    def read_slowly(*arguments):
        setattr(module, reader, read)
        turns.wait()
        turns.wait()
        return read(*arguments)

    def label():
        return hn.Net("net.prototxt").forward()["label"].item()

    def label_from_new_threads():
        for _ in range(16):  # They use up the parent's thread ids, to which its locks would open.
            threading.Timer(60, int).start()
        return label()

    monkeypatch.setattr(module, reader, read_slowly)
    (thread := threading.Thread(target=label)).start()
    turns.wait()
    try:
        assert in_child(label_from_new_threads) == 5
    finally:
        turns.wait()
        thread.join()


@on_linux
def test_a_child_that_narrows_its_affinity_uses_fewer_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    default, chosen = small_net(), small_net(threads=2)
    if default.threads == 1:
        pytest.skip("there is only one core")
    default.run(image())

    def pinned():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        default.run(image(0, 64))
        tasks = len(os.listdir("/proc/self/task"))  # noqa: PTH208
        return tasks, default.threads, small_net().threads, chosen.threads

    assert in_child(pinned) == (1, 1, 1, 2)
    assert default.threads == hn.device.thread_count() > 1


def test_a_child_does_not_wait_for_a_first_use_that_another_thread_was_making(monkeypatch):
    entered, may_end = threading.Event(), threading.Event()
    x = hn.Tensor(np.ones(3, np.float32))
    results = [hn.ops.add(x, x) for _ in range(4)]  # A shortcut leaves their memory to be wrapped.
    owning = HostMemory.owning

    def slowly(memory):
        entered.set()
        may_end.wait()
        return owning(memory)

    with monkeypatch.context() as patch:
        patch.setattr(HostMemory, "owning", slowly)
        (thread := threading.Thread(target=results[-1].get)).start()
        assert entered.wait(30)
    try:
        assert in_child(lambda: results[-2].get().sum()) == 6
    finally:
        may_end.set()
        thread.join()
