"""Giving inputs to worker processes, and noticing those that fail, crash or hang."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from tests.fuzz import checked_build

FORMATS = ("prototxt", "caffemodel", "onnx")
# The forward pass ended; or it was refused; or loading was; or something went wrong.
OUTCOMES = ("ran", "stopped", "refused", "failed")
CPU_SECONDS = 30  # For one input.
_WAITING_SECONDS = 300  # For one that hangs without computing.
_LARGEST_ALLOCATION = 2**25  # In bytes, so that a net that is merely large ends soon.


class Result(NamedTuple):
    number: int
    outcome: str
    report: str = ""


def format_of(number):
    """A caffemodel has the fewest ways to be wrong."""
    return FORMATS[(0, 2, 1, 0, 2)[number % 5]]


def results(seed, numbers, failures, checked=None):
    """Yield a result for each of a range. A failed input's files go to a folder in ``failures``."""
    while numbers:
        for result in _until_a_crash(seed, numbers, failures, checked):
            numbers = numbers[1:]
            yield result


def _until_a_crash(seed, numbers, failures, checked):
    arguments = [seed, numbers.start, numbers.stop, numbers.step, *filter(None, [checked])]
    command = [sys.executable, "-m", "tests.fuzz.worker", *map(str, arguments)]
    environment = os.environ | {
        "PYTHONPATH": str(checked_build.ROOT),
        "PYTHONHASHSEED": "0",
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",  # Each thread's would take from the address space.
        **(checked_build.environment(_LARGEST_ALLOCATION) if checked else {}),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def saved(result):
        place = failures / f"{seed}-{result.number}"
        place.mkdir(parents=True, exist_ok=True)
        (place / "report.txt").write_text(result.report)
        suffixes = {"caffemodel": ["prototxt"]}.get(kind := format_of(result.number), [])
        for path in (Path(folder, f"net.{x}") for x in (kind, *suffixes)):
            if path.exists():
                shutil.copy(path, place)
        return result

    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stderr=log, **pipes) as worker,
    ):
        number = None
        while event := _next_event(worker):
            if "begins" in event:
                number = event["begins"]
                log.truncate(log.seek(0))
            elif "report" in event:
                yield saved(Result(number, **event))
                print(file=worker.stdin, flush=True)
            else:
                yield Result(number, **event)
            number = event.get("begins")
        if status := worker.wait():
            log.seek(0)
            cause = "hang" if status in (-signal.SIGPROF, -signal.SIGKILL) else f"crash ({status})"
            if number is None:
                raise RuntimeError(f"The worker ended between inputs: {cause}\n{log.read()}")
            yield saved(Result(number, "failed", f"{log.read()}\n{cause}"))


def _next_event(worker):
    watchdog = threading.Timer(_WAITING_SECONDS, worker.kill)
    watchdog.start()
    line = worker.stdout.readline()
    watchdog.cancel()
    return line and json.loads(line)
