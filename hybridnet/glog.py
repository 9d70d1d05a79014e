"""Log lines in the form of Caffe's, which plotting scripts parse."""

import os
import sys
import threading
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

from hybridnet.formats.names import one_line

_settings = SimpleNamespace(level=None, to_stderr=True, is_muted=False)


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """Silence `log` with a level above 0, or without ``stderr``.

    Until a level is set, the environment variable ``GLOG_minloglevel`` gives it.
    """
    _settings.level, _settings.to_stderr = level, stderr


def mute_log() -> None:
    """Silence `log` for good, in a process whose job has another to speak for it."""
    _settings.is_muted = True


def log(message: str) -> None:
    """Write ``I0210 13:39:22.381027 25210 train.py:204] message`` to standard error.

    It stays one line, so that no name from a model can forge another or steer the terminal.
    """
    level = os.environ.get("GLOG_minloglevel") if _settings.level is None else _settings.level  # noqa: SIM112
    if (
        _settings.to_stderr
        and sys.stderr is not None  # It was closed, and `print` would take standard output.
        and not _settings.is_muted
        and str(level).strip() not in ("1", "2", "3", "4")
    ):
        caller = sys._getframe(1)
        place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
        stamp = f"{datetime.now():%m%d %H:%M:%S.%f} {threading.get_native_id():5}"
        # Ctrl-C ends `| tee` too, and the snapshot is yet to be written.
        with suppress(OSError, ValueError):
            print(one_line(f"I{stamp} {place}] {message}"), file=sys.stderr, flush=True)
