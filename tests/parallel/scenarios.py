"""Checks that each need fresh processes: ``python -m tests.parallel.scenarios NAME ...``."""

import os
import signal
import sys
from concurrent.futures import wait
from pathlib import Path

import numpy as np

import hybridnet as hn
from hybridnet.cli import main
from hybridnet.parallel import flat
from hybridnet.parallel.job import join_job
from tests.parallel.runs import weights_of


def overlap(solver_file):
    """The backward pass is held up until the sums that it has started have come in."""
    from hybridnet.net.live_diffs import LiveDiffs

    flat._SMALLEST_BUCKET = 1
    job, arrived, run_stage = join_job(), [], LiveDiffs._run_stage

    def after_the_sums(*arguments):
        arrived.append(len(wait([future for future, *_ in job._sums], timeout=60).done))
        run_stage(*arguments)

    LiveDiffs._run_stage = after_the_sums
    solver = hn.ParallelSolver(solver_file, ["cpu"] * (1 + job.rank))
    solver.step(20)
    assert solver.replica_count == 3 and arrived.count(1) >= 20, arrived
    np.save(f"rank{job.rank}.npy", [weights_of(net) for net in solver.nets])


def on_gpus(solver_file, platform):
    from hybridnet import cuda

    if platform == "emulated":
        from tests.gpu import emulator

        cuda._platform = emulator
    has_pair = cuda.gpu_count() > 1
    solver = hn.ParallelSolver(solver_file, None if has_pair else ["cuda:0", "cuda:0"])
    assert [net.device for net in solver.nets] == [f"cuda:{solver.rank * has_pair}"]
    solver.step(3)
    np.save(f"rank{solver.rank}.npy", weights_of(solver.net))


def rank_one_raises(solver_file):
    solver = hn.ParallelSolver(solver_file)
    solver.step(1)
    if solver.rank == 1:
        raise KeyError("the cause")
    solver.step(1)


def out_of_step(solver_file, slip):
    solver = hn.ParallelSolver(solver_file)
    solver.step(1)
    if solver.rank == 1 and slip.isdigit():
        sys.exit(int(slip))
    if solver.rank == 0 and slip == "snapshot":
        solver.snapshot()
    solver.step(1)


def failing_exit_while_another_waits():
    from mpi4py import MPI

    if join_job().rank == 1:
        sys.exit(2)
    MPI.COMM_WORLD.Barrier()


def with_own_output(*words):
    sys.exit(main([*words, "-o", f"rank{os.environ['PMI_RANK']}.npy"]))


def signalled(*words):
    """Only rank 1 gets the signals."""
    update = hn.ParallelSolver.apply_update

    def apply_update(solver):
        update(solver)
        if solver.rank == 1 and (number := {2: signal.SIGHUP, 4: signal.SIGTERM}.get(solver.iter)):
            os.kill(os.getpid(), number)

    hn.ParallelSolver.apply_update = apply_update
    sys.exit(main(words))


def in_own_folder(*words):
    """As on machines that share no files."""
    os.chdir(Path(f"machine{os.environ['PMI_RANK']}"))
    sys.exit(main(words))


def without_mpi4py(ranks, *words):
    if os.environ["PMI_RANK"] in ranks:
        sys.modules["mpi4py"] = None
    sys.exit(main(words))


def never_importing_mpi4py(*words):
    assert main(words) == 0 and "mpi4py" not in sys.modules


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
