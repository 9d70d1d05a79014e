"""Reading a file that is one protobuf message, of up to 2 GiB."""

import functools
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridnet.background import in_background
from hybridnet.errors import ModelError
from hybridnet.host_memory import can_reserve_freely, fault_in, fresh_pages
from hybridnet.limits import MODEL_BYTES

_WORTH_A_THREAD = 2**23  # Bytes.
_PIECE = 2**27  # Bytes that the thread reads before it looks whether they are still wanted.


def read_model_file(path: str | os.PathLike[str]) -> memoryview:
    if (size := Path(path).stat().st_size) > MODEL_BYTES:
        raise ModelError(f"{path}: the file has {size:,} bytes, and the limit is {MODEL_BYTES:,}.")
    if Path(path).is_fifo():
        raise ModelError(f"{path}: this is a pipe. Save its content, and pass that file.")
    with Path(path).open("rb") as file:
        fault_in(content := fresh_pages(size))
        return content[: file.readinto(content)]


def is_worth_reading_ahead(path: str | os.PathLike[str]) -> bool:
    is_large = Path(path).is_file() and _WORTH_A_THREAD <= Path(path).stat().st_size <= MODEL_BYTES
    return is_large and can_reserve_freely()


@contextmanager
def reading_ahead(path: str | os.PathLike[str]) -> Iterator[Callable[[], memoryview]]:
    """Let another thread read the file, and give a function that waits for its bytes."""
    with Path(path).open("rb") as file, fresh_pages(os.fstat(file.fileno()).st_size) as content:
        count = in_background(functools.partial(_read_into, content, file))

        def wait() -> memoryview:
            fault_in(content, backwards=True)  # Faults are most of the thread's work.
            return content[: count()]

        yield wait


def _read_into(content: memoryview, file: io.BufferedReader) -> int:
    """Return how many bytes there were. Releasing the view stops it."""
    done = 0
    while piece := content[done:][:_PIECE]:
        fault_in(piece)
        if not (count := os.preadv(file.fileno(), [piece], done)):
            break
        done += count
    return done
