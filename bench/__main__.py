"""Time hybridnet and other CPU runtimes on the same nets and weights, in float32."""

import argparse
import sys
from importlib.util import find_spec

from bench import report
from bench.engines import ENGINES
from bench.nets import SUITE
from bench.race import DisagreementError, race


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("nets", nargs="*", metavar="NET", help=f"any of {', '.join(SUITE)} (default: all)")
    add("--batch", type=positive, default=1, help="images per call (default: 1)")
    add("--threads", type=positive, default=2, help="threads per engine (default: 2)")
    add("--rounds", type=positive, default=3, help="turns per engine and net (default: 3)")
    add("--seconds", type=float, default=1.0, help="timed length of a turn (default: 1)")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="(default: all)")
    args = parser.parse_args()

    if unknown := [net for net in args.nets if net not in SUITE]:
        parser.error(f"no net named {', '.join(unknown)}; choose from {', '.join(SUITE)}")
    packages = set(args.engines)
    if any(ENGINES[engine].format == "onnx" for engine in args.engines):
        packages.add("onnx")
    if missing := sorted(package for package in packages if not find_spec(package)):
        parser.error(f"not installed: {', '.join(missing)}; run pip install -e '.[bench]'")
    return args


def main() -> None:
    args = parse_arguments()
    settings = {"batch": args.batch, "threads": args.threads, "rounds": args.rounds}
    heading = report.heading(args.engines, **settings)
    results = {}
    for net in args.nets or SUITE:
        print(f"Timing {net}", file=sys.stderr)
        try:
            results[net] = race(net, args.engines, seconds=args.seconds, **settings)
        except DisagreementError as error:
            sys.exit(str(error))
    print(heading, report.table(results), sep="\n\n")


if __name__ == "__main__":
    main()
