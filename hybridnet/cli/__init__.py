"""The ``hybridnet`` command."""

import importlib
import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from hybridnet.cli.arguments import parse
from hybridnet.errors import HybridnetError
from hybridnet.formats.names import explain
from hybridnet.glog import init_log
from hybridnet.layers.python import may_import

FAILED = 1
SKIPPED_PHOTOS = 3  # 2 is argparse's status for wrong usage.


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    args = parse(sys.argv[1:] if argv is None else argv)
    _set_up_log(args)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    permission = may_import.set(getattr(args, "allow_python_layers", False))
    # An exception removes unfinished files, which the default handler would leave.
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        # Each command is a module with a `run`.
        status: int = importlib.import_module(f"hybridnet.cli.{args.module}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`.
        return 128 + signal.SIGPIPE
    except (HybridnetError, OSError, UnicodeError) as error:
        print(f"hybridnet: error: {explain(error)}", file=sys.stderr)
        return FAILED
    except MemoryError:
        print("hybridnet: error: out of memory; try a smaller --batch-size", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("hybridnet: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        may_import.reset(permission)
        signal.signal(signal.SIGTERM, handler)
        _discard_unwritable_output()
    return status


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
