"""Race the engines on one net, and check that they all computed the same thing."""

import importlib
import itertools
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bench import nets
from bench.engines import ENGINES
from bench.graph import Array
from bench.turn import take_turn

# An engine that skips zeros runs faster on an input that the caches and the branch predictor
# have just seen, so the inputs rotate.
INPUTS = 3

# On log-probabilities, which weigh every class alike. Above float32's rounding, Winograd's
# included, and below bfloat16's.
TOLERANCE = 1e-3


class DisagreementError(Exception):
    """Two engines gave different outputs, so their times cannot be compared."""


def race(
    net: str, engines: Sequence[str], *, batch: int, threads: int, rounds: int, seconds: float
) -> dict[str, float]:
    """Each engine's median milliseconds per call, over all rounds.

    The engines take turns within a round, so that a drift in the machine's speed hits them alike.
    """
    graph = nets.build(net)
    inputs = [nets.images((batch, *graph.input.shape), seed) for seed in range(INPUTS)]
    milliseconds: dict[str, list[float]] = {engine: [] for engine in engines}
    with tempfile.TemporaryDirectory() as folder:
        files = {
            name: importlib.import_module(f"bench.formats.{name}").write(graph, Path(folder), batch)
            for name in {ENGINES[engine].format for engine in engines}
        }
        for _ in range(rounds):
            outputs = {}
            for engine in engines:
                turn = take_turn(engine, files[ENGINES[engine].format], inputs, threads, seconds)
                milliseconds[engine] += turn.milliseconds
                outputs[engine] = turn.outputs
            check_agreement(net, outputs)
    return {engine: statistics.median(times) for engine, times in milliseconds.items()}


def check_agreement(net: str, probabilities: Mapping[str, Array]) -> None:
    """Raise, naming every pair of engines that differ; the odd one out is in all of them."""
    faults = []
    for a, b in itertools.combinations(probabilities, 2):
        with np.errstate(divide="ignore", invalid="ignore"):
            gap = np.abs(np.log(probabilities[a] / probabilities[b])).max()
        if not gap <= TOLERANCE:  # Written so that NaN fails.
            faults.append(f"{a} and {b} by {gap:.1e}")
    if faults:
        raise DisagreementError(
            f"{net}: log-probabilities differ by more than {TOLERANCE:.0e}: {'; '.join(faults)}"
        )
