"""Reading a file that is one protobuf message, of up to 2 GiB."""

import functools
import io
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridnet.background import in_background
from hybridnet.errors import ModelError
from hybridnet.host_memory import can_reserve_freely, on_small_pages
from hybridnet.limits import MODEL_BYTES

_ALL_PAGES_AT_ONCE = getattr(mmap, "MAP_POPULATE", 0)  # Quicker than a fault for each, on Linux.
_WORTH_THREADS = 2**23  # Bytes.
_PIECE = 2**26  # Bytes that a thread reads before it looks whether they are still wanted.


def read_model_file(path: str | os.PathLike[str]) -> memoryview:
    if (size := Path(path).stat().st_size) > MODEL_BYTES:
        raise ModelError(f"{path}: the file has {size:,} bytes, and the limit is {MODEL_BYTES:,}.")
    with Path(path).open("rb") as file:
        content = on_small_pages(size, _ALL_PAGES_AT_ONCE)
        return content[: file.readinto(content)]


def is_worth_reading_ahead(path: str | os.PathLike[str]) -> bool:
    is_large = Path(path).is_file() and _WORTH_THREADS <= Path(path).stat().st_size <= MODEL_BYTES
    return is_large and can_reserve_freely()


@contextmanager
def reading_ahead(path: str | os.PathLike[str]) -> Iterator[Callable[[], memoryview]]:
    """Let two threads read the file, and give a function that waits for its bytes."""
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        half = size // 2
        with on_small_pages(size) as content:  # Releasing this view stops the threads.
            first, second = (
                in_background(functools.partial(_read_part, file, content, *span))
                for span in ((0, half), (half, size))
            )

            def wait() -> memoryview:
                middle, end = first(), second()
                return content[: end if middle == half else middle]

            yield wait


def _read_part(file: io.BufferedReader, content: memoryview, start: int, stop: int) -> int:
    """Return where it got to, which is short of ``stop`` if the file has shrunk."""
    while count := os.preadv(file.fileno(), [content[start:stop][:_PIECE]], start):
        if (start := start + count) == stop:
            break
    return start
