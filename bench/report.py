"""The results as Markdown."""

import platform
import re
import statistics
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from bench.engines import ENGINES


def heading(engines: Sequence[str], batch: int, threads: int, rounds: int) -> str:
    """What a reader needs to repeat the run."""
    machine = _cpu_model()
    if "hybridnet" in engines:
        from hybridnet import device

        machine += f" ({device.instruction_set()})"
    versions = ", ".join(f"{ENGINES[name].title} {_version(name)}" for name in engines)
    settings = f"float32, batch {batch}, threads {threads}, rounds {rounds}"
    return f"{machine}; {settings}; median ms per batch.\n{versions}."


def table(results: Mapping[str, Mapping[str, float]]) -> str:
    """A row per net from ``results[net][engine]`` in milliseconds, and their geometric mean."""
    engines = list(next(iter(results.values())))
    peers = [engine for engine in engines if engine != "hybridnet"]
    titles = [ENGINES[engine].title for engine in engines]
    rows = {net: [times[engine] for engine in engines] for net, times in results.items()}
    if peers and "hybridnet" in engines:
        titles.append("Fastest peer / hybridnet")
        for net, times in results.items():
            rows[net].append(min(times[peer] for peer in peers) / times["hybridnet"])
    columns = zip(*rows.values(), strict=True)
    rows["Geometric mean"] = [statistics.geometric_mean(column) for column in columns]

    lines = [["Net", *titles], ["---", *["---:"] * len(titles)]]
    lines += [[label, *(f"{value:.2f}" for value in row)] for label, row in rows.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(source tree)"
