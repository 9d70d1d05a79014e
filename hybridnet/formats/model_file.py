"""Reading a file that is one protobuf message, of up to 2 GiB."""

import functools
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridnet.background import in_background
from hybridnet.errors import ModelError
from hybridnet.host_memory import on_small_pages
from hybridnet.limits import MODEL_BYTES

_WORTH_THREADS = 2**23  # Bytes. Most of the time goes on faulting in the memory.


def read_model_file(path: str | os.PathLike[str]) -> memoryview:
    with reading_model_file(path) as content:
        return content()


@contextmanager
def reading_model_file(path: str | os.PathLike[str]) -> Iterator[Callable[[], memoryview]]:
    """Give a function that returns the bytes, once. Meanwhile two threads read a large file."""
    with Path(path).open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > MODEL_BYTES:
            raise ModelError(
                f"{path}: the file has {size:,} bytes, and the limit is {MODEL_BYTES:,}."
            )
        content, half = on_small_pages(size), size // 2
        if size < _WORTH_THREADS:
            yield lambda: content[: file.readinto(content)]
            return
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
    while start < stop and (count := os.preadv(file.fileno(), [content[start:stop]], start)):
        start += count
    return start
