"""A process that makes, loads and runs inputs, and prints a line of JSON about each.

Its arguments are the seed, a range's start, stop and step, and perhaps the checked build.
"""

import faulthandler
import gc
import json
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path
from random import Random

from tests.fuzz import checked_build
from tests.fuzz.supervisor import CPU_SECONDS, format_of

_ROOM = 2**28  # Bytes of address space for an input, in the ordinary build.


def cap_memory():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + _ROOM, -1))


def main(seed, start, stop, step, checked=None):
    if checked:
        checked_build.load(Path(checked))
    from tests.fuzz.inputs import Inputs  # These load the kernels.
    from tests.fuzz.trial import outcome_of

    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    inputs = Inputs()
    gc.freeze()  # Or every collection would walk the seeds.
    if not checked:  # The sanitizer reserves terabytes, and has a cap of its own.
        faulthandler.enable()
        cap_memory()
    for number in range(int(start), int(stop), int(step)):
        print(json.dumps({"begins": number}), flush=True)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        random = Random(f"{seed} {number}")
        try:
            files = getattr(inputs, format_of(number))(random)
            result = {"outcome": outcome_of(files, random, checked)}
        except Exception:
            result = {"outcome": "failed", "report": traceback.format_exc()}
        print(json.dumps(result), flush=True)
        if "report" in result:
            sys.stdin.readline()  # Until the files are saved.


if __name__ == "__main__":
    main(*sys.argv[1:])
