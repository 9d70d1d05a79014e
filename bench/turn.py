"""One engine's turn at one net, in a process of its own."""

import itertools
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.engines import ENGINES, Run
from bench.graph import Array

WARM_UP_SECONDS = 0.25


class Turn(NamedTuple):
    milliseconds: list[float]  # One per call.
    outputs: Array  # One row per image of every input.


def take_turn(
    engine: str, files: Sequence[Path], inputs: Sequence[Array], threads: int, seconds: float
) -> Turn:
    """A fresh process each time, so that no idle engine's threads spin during another's turn."""
    # The child inherits these. The last two switch off the peers' telemetry.
    os.environ.update(OMP_NUM_THREADS=str(threads), CI="true", ORT_DISABLE_TELEMETRY="1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_measure, engine, files, inputs, threads, seconds).result()


def _measure(
    engine: str, files: Sequence[Path], inputs: Sequence[Array], threads: int, seconds: float
) -> Turn:
    run = ENGINES[engine].load(files, threads)
    _time_calls(run, inputs, WARM_UP_SECONDS)
    return _time_calls(run, inputs, seconds)


def _time_calls(run: Run, inputs: Sequence[Array], seconds: float) -> Turn:
    """Call ``run`` on the inputs in rotation: each at least once, and for at least ``seconds``.

    The outputs come from the timed calls, so what is checked is what was measured.
    """
    milliseconds: list[float] = []
    outputs: dict[int, Array] = {}
    deadline = time.perf_counter() + seconds
    for index, images in itertools.cycle(enumerate(inputs)):
        start = time.perf_counter()
        outputs[index] = run(images)
        end = time.perf_counter()
        milliseconds.append(1e3 * (end - start))
        if end >= deadline and len(outputs) == len(inputs):
            break
    rows = np.concatenate(list(outputs.values()))
    return Turn(milliseconds, rows.reshape(len(rows), -1))
