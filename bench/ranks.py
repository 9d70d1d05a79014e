"""Time training with one and two MPI ranks of one thread each, and estimate larger jobs."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hybridnet as hn
from bench import nets
from bench.training import WARM_UP_STEPS, feed, training_settings
from hybridnet.cli.flags import count
from hybridnet.parallel.job import join_job

# The ranks talk to each other on this machine alone.
LOOPBACK = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"}
MPICH_FLAGS = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo"
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ.get('PATH')}")
GIGABITS = (1, 10, 100)


def python_ranks(ranks: int) -> list[str]:
    """Return the command that starts Python that many times, with MPICH."""
    return [str(MPIEXEC), *MPICH_FLAGS.split(), "-n", str(ranks), sys.executable]


def bytes_sent(gradient_bytes: int, ranks: int) -> float:
    """By each rank, in an all-reduce made of a reduce-scatter and an all-gather."""
    return 2 * gradient_bytes * (ranks - 1) / ranks


def train(model: str, weights: str, steps: str) -> None:
    """Be one rank. A lone one is an ordinary solver, so that it pays nothing for being parallel."""
    job = join_job()
    kind = hn.ParallelSolver if job.size > 1 else hn.Solver
    solver = kind(training_settings(Path(model)), threads=1, weights=weights)
    feed(solver.net, seed=job.rank)
    solver.step(WARM_UP_STEPS)
    started = time.perf_counter()
    solver.step(int(steps))
    seconds = max(job.gather(time.perf_counter() - started)) / int(steps)
    if job.rank == 0:
        print(json.dumps([seconds, getattr(solver, "gradient_bytes", 0)]))


def measure(ranks: int, files: tuple[Path, Path], steps: int) -> tuple[float, int]:
    """Return the seconds of a step, and the size of the gradient."""
    program = "import sys, bench.ranks; bench.ranks.train(*sys.argv[1:])"
    command = [*python_ranks(ranks), "-c", program, *files, str(steps)]
    environment = os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1"}
    seconds, size = json.loads(subprocess.check_output(command, env=environment))
    return seconds, size


def print_estimate(seconds: float, gradient_bytes: int) -> None:
    print("\nEstimate, not measured: times one such rank, from none of the sending hidden to all.")
    print("\n| Machines | MB sent by each |", *(f"{rate} Gbit/s |" for rate in GIGABITS))
    print("|--:" * (2 + len(GIGABITS)) + "|")
    for machines in (8, 64):
        sent = bytes_sent(gradient_bytes, machines)
        wire = 8 * sent / (1e9 * np.array(GIGABITS))
        lows, highs = machines * seconds / np.array([seconds + wire, np.maximum(seconds, wire)])
        cells = map("{:.1f} to {:.1f} |".format, lows, highs)
        print(f"| {machines} | {sent / 1e6:.0f} |", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ranks", description=__doc__)
    add = parser.add_argument
    add("net", nargs="?", choices=nets.SUITE, default="resnet50", help="default: %(default)s")
    add("--batch", type=count, default=16, help="images per rank and step (default: 16)")
    add("--steps", type=count, default=4, help="timed steps in a round (default: 4)")
    add("--rounds", type=count, default=3, help="turns for each rank count (default: 3)")
    args = parser.parse_args()
    if MPIEXEC is None:
        parser.error("mpiexec was not found; run pip install mpi4py mpich")

    with tempfile.TemporaryDirectory() as folder:
        files = nets.write_caffe(args.net, Path(folder), args.batch)
        rounds = [[measure(n, files, args.steps) for n in (1, 2)] for _ in range(args.rounds)]
    one, two = (statistics.median(x for x, _ in turns) for turns in zip(*rounds, strict=True))
    gradient_bytes = rounds[0][1][1]
    print(f"{args.net}, {args.batch} images and one thread for each rank\n")
    print("| Ranks | Images per second | Times one rank | MB sent by each per step |")
    print("|--:" * 4 + "|")
    for ranks, seconds in ((1, one), (2, two)):
        rate, sent = ranks * args.batch / seconds, bytes_sent(gradient_bytes, ranks) / 1e6
        print(f"| {ranks} | {rate:.1f} | {ranks * one / seconds:.2f} | {sent:.1f} |")
    print_estimate(one, gradient_bytes)


if __name__ == "__main__":
    main()
