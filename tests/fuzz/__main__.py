"""Load and run mutated prototxt, caffemodel and ONNX files on the checked build."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from tests.fuzz import checked_build
from tests.fuzz.supervisor import FORMATS, OUTCOMES, format_of, results

FOLDER = checked_build.ROOT / "build" / "fuzz"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--replay", type=int, metavar="NUMBER", help="run that input alone")
    options = parser.parse_args()
    is_replay = options.replay is not None
    numbers = range(options.replay, options.replay + 1) if is_replay else range(options.count)
    checked, progress = checked_build.build(FOLDER), tqdm(total=len(numbers), disable=None)

    def work(job):
        tally = Counter()
        for result in results(options.seed, numbers[job :: options.jobs], FOLDER, checked):
            tally[format_of(result.number), result.outcome] += 1
            progress.update()
            if result.report:
                shown = result.report if is_replay else result.report.splitlines()[-1][:200]
                progress.write(f"{FOLDER / f'{options.seed}-{result.number}'}: {shown}")
        return tally

    with progress, ThreadPoolExecutor(options.jobs) as pool:
        tally = sum(pool.map(work, range(options.jobs)), Counter())
    print(" " * 10, *(f"{outcome:>8}" for outcome in OUTCOMES))
    for kind in FORMATS:
        print(f"{kind:10}", *(f"{tally[kind, outcome]:8}" for outcome in OUTCOMES))
    return any(tally[kind, "failed"] for kind in FORMATS)


sys.exit(main())
