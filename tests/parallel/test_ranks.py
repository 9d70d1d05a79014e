"""Jobs under mpiexec, on the loopback interface alone."""

import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hybridnet as hn
from bench.ranks import LOOPBACK, MPIEXEC, python_ranks
from hybridnet.cli import main
from hybridnet.features.store import RowWriter
from hybridnet.parallel import job
from tests.jobs import tiny_models as tiny
from tests.parallel.runs import (
    LIGHT,
    PHOTOS,
    PLAIN,
    alone,
    assert_close,
    weights_in,
    weights_of,
    write,
)

ROOT = str(Path(__file__).parents[2])
EXTRACT = ["extract", "in", "--model=net.prototxt", "--weights=net.caffemodel", "--batch-size=2"]
SCENARIO = "tests.parallel.scenarios"


def run_ranks(module, *words, count=2):
    if not (MPIEXEC and find_spec("mpi4py")):
        pytest.skip("needs mpi4py and mpiexec")
    command = [*python_ranks(count), "-m", module, *words]
    options = {"env": os.environ | LOOPBACK | {"PYTHONPATH": ROOT}, "text": True}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **options, **pipes) as launcher:
        try:
            output, _ = launcher.communicate(timeout=120)
        finally:
            launcher.send_signal(signal.SIGQUIT)  # If they hang, it passes this on to the ranks.
    return launcher.returncode, output


def snapshots(folder="."):
    return sorted(int(x.stem.split("_")[-1]) for x in Path(folder).glob("*.solverstate"))


def copy_to_machines(count=2):
    for rank in range(count):
        shutil.copytree(".", f"machine{rank}", ignore=shutil.ignore_patterns("machine*"))


def test_two_ranks_resume_one_process_and_give_the_weights_of_a_double_batch():
    expected = alone(4, 25, max_iter=25, snapshot=5)
    path = write(2, max_iter=25, display=5, test_iter=1, test_interval=25, random_seed=None)
    copy_to_machines()
    for snapshot in Path("machine1").glob("*_iter_*"):
        snapshot.unlink()
    words = ["train", "--solver", path, "--snapshot", "alone_iter_5.solverstate"]
    status, output = run_ranks(SCENARIO, "in_own_folder", *words)
    assert status == 0, output
    assert_close(weights_in("machine0/run_iter_25.caffemodel"), weights_of(expected.net))
    assert not snapshots("machine1")
    for line in ("Solving", "Iteration 10 (", "Testing net", "Optimization Done."):
        assert output.count(line) == 1
    assert_close(float(output.split("Iteration 25, loss = ")[1].split()[0]), expected.loss)


def test_sums_arrive_during_the_backward_pass_and_ranks_may_hold_several_replicas():
    expected = weights_of(alone(6, 20, iter_size=2, clip_gradients=1).net)
    status, output = run_ranks(SCENARIO, "overlap", write(2, iter_size=2, clip_gradients=1))
    assert status == 0, output
    replicas = np.concatenate([np.load("rank0.npy"), np.load("rank1.npy")])
    assert_close(replicas[0], expected)
    assert len(replicas) == 3 and (replicas == replicas[0]).all()


def test_each_rank_takes_a_gpu_of_its_own(gpu, is_emulated):
    expected = weights_of(alone(4, 3, body=LIGHT).net)
    path = write(2, LIGHT, solver_mode="GPU")
    status, output = run_ranks(SCENARIO, "on_gpus", path, "emulated" if is_emulated else "real")
    assert status == 0, output
    assert_close(np.load("rank0.npy"), expected)
    np.testing.assert_array_equal(np.load("rank1.npy"), np.load("rank0.npy"))


def test_a_signal_to_one_rank_counts_for_all():
    status, output = run_ranks(SCENARIO, "signalled", "train", "--solver", write(2, max_iter=99))
    assert (status, snapshots()) == (143, [2, 4]), output


@pytest.mark.parametrize("lost", ["run.prototxt", "in/007.png"])
def test_a_rank_that_fails_ends_the_job_with_its_error(lost):
    path = write(1, max_iter=10**6)
    copy_to_machines()
    Path("machine1", lost).write_bytes(b"damaged")
    status, output = run_ranks(SCENARIO, "in_own_folder", "train", "--solver", path)
    (error,) = (line for line in output.splitlines() if "error:" in line)
    assert status == 1 and error.startswith("hybridnet (rank 1)") and lost in error


def test_ranks_with_different_settings_or_layers_are_refused():
    path = write(2, max_iter=5)
    copy_to_machines()
    feed = PHOTOS.replace("list.txt", "./list.txt")  # A path may differ.
    shutil.copy(write(2, PLAIN.replace("TanH", "ELU"), feed=feed, max_iter=6), "machine1")
    shutil.copy("run_net.prototxt", "machine1")
    status, output = run_ranks(SCENARIO, "in_own_folder", "train", "--solver", path)
    assert status == 1 and "rank 1 differs from rank 0 in its max_iter and layer 'tanh'." in output


@pytest.mark.parametrize(
    ("runner", "slip", "message"),
    [
        ([], "2", "Rank 1 has exited"),
        (["mpi4py", "-m"], "0", "Rank 1 has exited"),
        ([], "snapshot", "Rank 1 is in another call"),
    ],
)
def test_ranks_that_fall_out_of_step_end_the_job(runner, slip, message):
    status, output = run_ranks(*runner, SCENARIO, "out_of_step", write(2), slip)
    assert status == 1 and message in output


def test_a_failing_exit_under_mpi4pys_runner_waits_for_nobody():
    status, output = run_ranks("mpi4py", "-m", SCENARIO, "failing_exit_while_another_waits")
    assert status == 2, output


def test_a_command_that_writes_files_alone_refuses_to_be_a_rank(monkeypatch, capsys):
    path = write(2)
    upgrade = ["upgrade_solver_proto_text", path, "new.prototxt"]
    monkeypatch.setenv("PMI_SIZE", "2")
    for words in (["finetune", "in"], upgrade):
        assert main(words) == 1
        assert f"{words[0]} was started as 2 ranks" in (error := capsys.readouterr().err)
    assert "PMI_SIZE=1" in error and not Path("new.prototxt").exists()
    assert main(["info", "run_net.prototxt"]) == 0
    monkeypatch.setenv("PMI_SIZE", "1")
    assert main(upgrade) == 0


def test_an_uncaught_error_in_a_script_ends_the_job():
    status, output = run_ranks(SCENARIO, "rank_one_raises", write(2))
    assert status == 1 and "KeyError: 'the cause'" in output


@pytest.mark.parametrize("ranks", ["0,1", "1"])
def test_ranks_without_mpi4py_say_so_and_nothing_is_written(ranks):
    words = ["train", "-solver", write(2, max_iter=1)]
    status, output = run_ranks(SCENARIO, "without_mpi4py", ranks, *words)
    assert status and "hybridnet[mpi]" in output and not snapshots()


def test_a_plain_run_never_imports_mpi4py():
    words = [SCENARIO, "never_importing_mpi4py", "train", "-solver", write(2, max_iter=1)]
    subprocess.run(
        [sys.executable, "-m", *words], env=os.environ | {"PYTHONPATH": ROOT}, check=True
    )


@pytest.fixture
def photos():
    tiny.write_model(Path())
    paths = tiny.write_photos(Path("in"), 15)
    for index in (1, 4, 5, 8):  # After three rows, rank 0's first batch has no usable photo.
        paths[index].write_bytes(b"damaged")
    return paths


def test_ranks_resume_an_extraction_and_write_what_one_process_does(photos, monkeypatch):
    def append(self, row, append=RowWriter.append):
        append(self, row)
        if self._progress.rows == 3:
            raise KeyboardInterrupt

    assert main([*EXTRACT, "-o", "one"]) == 3
    copy_to_machines(3)
    with monkeypatch.context() as patch:
        patch.chdir("machine0")
        patch.setattr(RowWriter, "append", append)
        assert main(EXTRACT) == 130
    for message in ("resuming after 4 of 15", "is up to date"):
        status, output = run_ranks(SCENARIO, "in_own_folder", *EXTRACT, count=3)
        assert status == 3 and message in output and output.count("skipped in/008.png") == 1
    for ending in ("npy", "txt", "json"):
        assert (
            Path(f"machine0/features.{ending}").read_bytes() == Path(f"one.{ending}").read_bytes()
        )
    assert not list(Path().glob("machine[12]/features*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: Path("machine1/in/002.png").unlink(), "does not see the same in/002.png"),
        (lambda: tiny.write_model(Path("machine1"), arrays=tiny.weights(1)), "in its model"),
    ],
)
def test_a_machine_with_other_files_is_an_error(photos, change, message):
    copy_to_machines()
    change()
    status, output = run_ranks(SCENARIO, "in_own_folder", *EXTRACT)
    assert status == 1 and message in output and not Path("machine0/features.npy").exists()


def test_ranks_with_outputs_of_their_own_are_refused(photos):
    status, output = run_ranks(SCENARIO, "with_own_output", *EXTRACT)
    assert status == 1 and "in its output" in output and not list(Path().glob("rank*"))


def among(rank, size, elsewhere=0):
    """A job whose first ranks are on this machine, and all say the same."""
    return SimpleNamespace(
        rank=rank, gather=lambda item: [item] * size + [("far", *item[1:])] * elsewhere
    )


def test_the_ranks_of_a_machine_divide_its_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(job, "thread_count", lambda requested: requested or 8)
    assert [job.claim_threads(among(rank, 3, 4), None, 1) for rank in range(3)] == [[3], [3], [2]]
    assert job.claim_threads(among(0, 2), None, 2) == [2, 2]
    assert job.claim_threads(among(9, 10), None, 1) == [1]
    assert job.claim_threads(among(0, 2), 6, 1) == [6]


def test_the_ranks_of_a_machine_divide_its_gpus(monkeypatch):
    monkeypatch.setattr(job, "check_device", str)
    four = [f"cuda:{number}" for number in range(4)]
    assert [job.claim_devices(among(rank, 2, 5), four) for rank in (0, 1)] == [
        four[::2],
        four[1::2],
    ]
    assert job.claim_devices(among(1, 2), ["cuda:0"] * 2) == ["cuda:0"]
    with pytest.raises(hn.DeviceError, match=r"2 ranks .* 1 GPU"):
        job.claim_devices(among(0, 2), four[:1])
