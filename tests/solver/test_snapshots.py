import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from tests.solver.problems import NET, solver, weights_of, write

RUN = {
    "type": '"Adam"',
    "momentum": 0.9,
    "max_iter": 9,
    "snapshot": 4,
    "test_iter": 2,
    "test_interval": 2,
}


def unbroken():
    made = solver(**RUN, snapshot_prefix='"unbroken"')
    made.solve()
    return weights_of(made)


@pytest.mark.parametrize(("form", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_a_resumed_run_is_the_unbroken_one_bit_for_bit(form, ending):
    Path("before").mkdir()
    solver(**RUN, snapshot_format=form, snapshot_prefix='"before"').step(5)
    Path("before").rename("moved")
    resumed = solver(**RUN, random_seed=2)
    resumed.solve(f"moved/solver_iter_4.solverstate{ending}")
    np.testing.assert_array_equal(weights_of(resumed), unbroken())


def test_a_resumed_run_on_a_gpu_is_the_unbroken_one(gpu):
    settings = {"momentum": 0.9, "snapshot": 2}
    (first := solver(gpu, **settings)).step(3)
    (resumed := solver(gpu, **settings)).restore("solver_iter_2.solverstate")
    resumed.step(1)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(first))


def test_a_stop_snapshots_first():
    made = solver(**RUN)
    made.add_callback(lambda: made.iter == 2 and made.request("stop"), lambda: None)
    made.solve()
    assert (made.was_stopped, made.iter) == (True, 3)
    (resumed := solver(**RUN)).solve("solver_iter_3.solverstate")
    np.testing.assert_array_equal(weights_of(resumed), unbroken())


def test_a_stop_cuts_a_test_short_and_the_resumed_run_repeats_it(monkeypatch):
    made = solver(**RUN | {"test_iter": 3}, test_initialization="false")
    forward, batches = made.test_nets[0]._forward, []

    def stopping(*span):
        made.request("stop")
        batches.append(span)
        return forward(*span)

    monkeypatch.setattr(made.test_nets[0], "_forward", stopping)
    made.solve()
    assert (made.was_stopped, made.iter, len(batches)) == (True, 2, 1)
    (resumed := solver(**RUN)).restore("solver_iter_2.solverstate")
    (whole := solver(**RUN, test_initialization="false")).step(2)
    np.testing.assert_equal(resumed.test(), whole.test())


def test_a_rerun_never_leaves_the_old_state_beside_its_weights(monkeypatch):
    solver(**RUN).step(4)
    monkeypatch.setattr("hybridnet.solver.snapshots.write_solver_state", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        solver(**RUN, random_seed=2).step(4)
    assert not Path("solver_iter_4.solverstate").exists()


def test_only_a_method_with_the_same_history_takes_over():
    solver(snapshot=1).step(1)
    solver(type='"Nesterov"').restore("solver_iter_1.solverstate")
    with pytest.raises(hn.ModelError, match="AdaGrad cannot go on from the history of SGD"):
        solver(type='"AdaGrad"').restore("solver_iter_1.solverstate")


def test_a_test_nets_own_weights_are_read_when_resuming():
    settings = write(test_iter=1, weights='"start.caffemodel"')
    hn.Solver(settings, will_restore=True)  # Nothing needs the file yet.
    Path("net.prototxt").write_text(
        NET
        + """layer { name: "own" type: "InnerProduct" bottom: "conv" top: "own"
        include { phase: TEST } inner_product_param { num_output: 1 } }"""
    )
    start = hn.Net("net.prototxt", hn.TEST)
    start.params["own"][0].data[...] = 7
    start.save("start.caffemodel")
    assert (hn.Solver(settings, will_restore=True).test_nets[0].params["own"][0].data == 7).all()


KILLED = """
import os, signal, sys
from tests.solver.problems import solver
flushes, flush = iter(range(1, 99)), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(flushes) == {} else flush(file)
solver(**{}).solve()
"""


@pytest.mark.parametrize("file_number", [3, 4], ids=["in the weights", "in the state"])
def test_a_kill_during_a_snapshot_loses_nothing(file_number):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    killed = subprocess.run(
        [sys.executable, "-c", KILLED.format(file_number, RUN)], env=environment
    )
    assert killed.returncode == -signal.SIGKILL
    (latest,) = Path().glob("*.solverstate")
    (resumed := solver(**RUN)).solve(latest)
    assert not list(Path().glob(".*.part"))
    np.testing.assert_array_equal(weights_of(resumed), unbroken())


@pytest.mark.parametrize("interval", [0, 4])
def test_a_missing_folder_is_found_before_the_first_step(interval):
    with pytest.raises(FileNotFoundError, match=r"snapshots cannot be written.*nowhere"):
        solver(max_iter=10**9, snapshot=interval, snapshot_prefix='"nowhere/net"').solve()


def test_a_file_that_does_not_fit_is_refused_and_changes_nothing():
    solver(**RUN).step(4)
    whole = Path("solver_iter_4.solverstate").read_bytes()
    Path("short.solverstate").write_bytes(whole[: len(whole) // 2])
    made = solver()
    before = weights_of(made)
    for name, message in [
        ("solver_iter_4.solverstate", "another net or solver type"),
        ("solver_iter_4.caffemodel", "not a solver state"),
        ("short.solverstate", "cut short"),
    ]:
        with pytest.raises(hn.ModelError, match=f"{name}.*{message}"):
            made.restore(name)
    np.testing.assert_array_equal(weights_of(made), before)
