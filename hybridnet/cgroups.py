"""The CPU time that Linux's control groups allow, which is how containers are limited."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cpu_quota(process: Path = Path("/proc/self")) -> float:
    """Return the tightest quota of a process's groups and of those round them, in cores."""
    cores = math.inf
    with suppress(OSError):  # Other systems have no such files.
        for kind, folder in _groups(process):
            # Most groups lack the files, or say "max" or -1.
            with suppress(OSError, ValueError):
                text = " ".join(_read(folder / name) for name in _QUOTA_FILES[kind])
                quota, period = map(int, text.split())
                cores = min(cores, quota / period) if quota > 0 else cores
    return cores


def _groups(process: Path) -> Iterator[tuple[str, Path]]:
    """Yield the kind and the folder of each group that is visible, from the innermost out."""
    own = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(process / "mountinfo").split("\n"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind = system[0]
        if kind in own and (kind == "cgroup2" or "cpu" in system[-1].split(",")):
            root, folder = (Path(_unescaped(field)) for field in mount[3:5])
            # A container may see only its own group, under a name from outside.
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from ((kind, folder / group) for group in (inner, *inner.parents))


def _read(path: Path) -> str:
    return path.read_text(errors="surrogateescape")


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
