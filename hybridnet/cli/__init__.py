"""The ``hybridnet`` command."""

import importlib
import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from hybridnet.cli.arguments import parse
from hybridnet.errors import HybridnetError
from hybridnet.formats.names import explain
from hybridnet.glog import init_log
from hybridnet.layers.python import import_ban
from hybridnet.parallel.job import Job, check_alone, join_job

FAILED = 1
SKIPPED_PHOTOS = 3  # 2 is argparse's status for wrong usage.
_RUN_AS_RANKS = ("train", "extract")
_WRITE_NO_FILES = ("classify", "config", "device_query", "info", "test", "time")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    _stand_in_for_closed_streams()
    args = parse(sys.argv[1:] if argv is None else argv)
    _set_up_log(args)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    is_allowed = getattr(args, "allow_python_layers", False)
    ban = import_ban.set("" if is_allowed else "pass --allow-python-layers")
    handler = signal.getsignal(signal.SIGTERM)
    job: Job | None = None
    try:
        # First, since no handler of Python's could run while MPI waits for the other ranks.
        if args.module in _RUN_AS_RANKS:
            job = join_job()
        elif args.module not in _WRITE_NO_FILES:
            check_alone(args.command)
        # An exception removes unfinished files, which the default handler would leave.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        # Each command is a module with a `run`.
        status: int = importlib.import_module(f"hybridnet.cli.{args.module}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`.
        return _fail(job, 128 + signal.SIGPIPE)
    except (HybridnetError, OSError, UnicodeError) as error:
        return _fail(job, FAILED, f"error: {explain(error)}")
    except MemoryError:
        return _fail(job, FAILED, "error: out of memory; try a smaller --batch-size")
    except KeyboardInterrupt:
        return _fail(job, 128 + signal.SIGINT, "interrupted")
    except SystemExit as request:  # From SIGTERM, or from a Python layer.
        _fail(job, request.code if isinstance(request.code, int) and request.code else FAILED)
        raise
    finally:
        import_ban.reset(ban)
        signal.signal(signal.SIGTERM, handler)
        _discard_unwritable_output()
    return status


def _fail(job: Job | None, status: int, message: str = "") -> int:
    """Any other ranks would wait for this one, so its exit ends them too."""
    if job is not None:
        job.abandon(status)
    if message:
        rank = f" (rank {job.rank})" if job is not None and job.size > 1 else ""
        # In one piece, so that the lines of several ranks do not mix.
        sys.stderr.write(f"hybridnet{rank}: {message}\n")
    return status


def _stand_in_for_closed_streams() -> None:
    """With no standard error, as after ``2>&-``, `print` would write to standard output."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w", errors="replace"))  # noqa: SIM115


def _discard_unwritable_output() -> None:
    """Python would complain of it on exit, and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _set_up_log(args: Namespace) -> None:
    if getattr(args, "minloglevel", None) is not None:
        init_log(args.minloglevel)
    if getattr(args, "log_dir", None):
        print("note: --log_dir is ignored; keep the log with 2>&1 | tee FILE", file=sys.stderr)
