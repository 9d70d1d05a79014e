"""``train``: run a solver file, and answer signals with snapshots."""

import signal
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Literal, Protocol

from hybridnet.cli.flags import named_gpus
from hybridnet.device import CPU
from hybridnet.errors import DeviceError, HybridnetError
from hybridnet.solver import get_solver

Effect = Literal["stop", "snapshot", "none"]


class Interruptible(Protocol):
    def request(self, action: Literal["stop", "snapshot"]) -> None: ...


def run(args: Namespace) -> int:
    if args.snapshot and args.weights:
        raise HybridnetError("give --snapshot to resume or --weights to fine-tune, but not both")
    solver = get_solver(
        args.solver,
        device=_device(args),
        threads=args.threads,
        precision=args.precision,
        level=args.level,
        stages=args.stage,
        weights=args.weights or None,
        will_restore=bool(args.snapshot),
    )
    effects: dict[signal.Signals, Effect] = {
        signal.SIGINT: args.sigint_effect,
        signal.SIGHUP: args.sighup_effect,
        signal.SIGTERM: "stop",  # Whatever sends it will kill the process next.
    }
    with answering_signals(solver, effects) as received:
        solver.solve(args.snapshot or None)
    # A scheduler must not take a run that it ended for a finished one.
    return 128 + signal.SIGTERM if solver.was_stopped and signal.SIGTERM in received else 0


@contextmanager
def answering_signals(
    solver: Interruptible, effects: Mapping[signal.Signals, Effect]
) -> Iterator[set[int]]:
    """Within the block, each signal asks the solver to stop or snapshot, or is ignored.

    Yields the set of those that have come.
    """
    received: set[int] = set()

    def handle(number: int, frame: object) -> None:
        received.add(number)
        if (effect := effects[signal.Signals(number)]) != "none":
            solver.request(effect)

    with ExitStack() as stack:
        for number in effects:
            stack.callback(signal.signal, number, signal.signal(number, handle))
        yield received


def _device(args: Namespace) -> str | None:
    """None leaves the choice to the solver file. --cpu wins, as it is added to old scripts."""
    if args.cpu:
        return CPU
    gpus = named_gpus(args.gpu)
    if len(gpus) > 1:
        raise DeviceError(f"training runs on one GPU, not {len(gpus)}; choose one, as in --gpu 0")
    return next(iter(gpus), None)
