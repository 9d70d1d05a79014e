"""Reading text files, within the limits on their size."""

import functools
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybridnet.errors import ModelError
from hybridnet.formats import lookalikes
from hybridnet.limits import LIST_BYTES, TEXT_BYTES

_LONGEST_LINE = 2**17  # Of a list. It is also the longest cell that the csv module takes.


def read_whole(file: io.BufferedReader) -> bytes:
    """Return the content of a file that is parsed in one piece."""
    _check_size(file, TEXT_BYTES)
    content = bytearray()
    while chunk := file.read1():
        content += chunk
        if len(content) > TEXT_BYTES:  # A pipe has no size.
            raise _too_large(file, TEXT_BYTES)
    return bytes(content)


def read_json(path: str | os.PathLike[str], what: str) -> Any:
    with Path(path).open("rb") as file:
        lookalikes.refuse_mistaken(file)
        content = read_whole(file)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not {what}: it is not JSON, or cut short ({error}).") from None


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the stripped lines of a list in UTF-8."""
    not_text = ModelError(f"{path}: not UTF-8 text; save it as UTF-8")
    with Path(path).open("rb") as file:
        _check_size(file, LIST_BYTES)
        if not lookalikes.resembles_list(lookalikes.head_of(file)):
            lookalikes.refuse_mistaken(file)
        text = io.TextIOWrapper(file, encoding="utf-8-sig")
        try:
            lines = iter(functools.partial(text.readline, _LONGEST_LINE), "")
            for number, line in enumerate(lines, start=1):
                if "\0" in line:
                    raise not_text
                if len(line) == _LONGEST_LINE:
                    raise ModelError(
                        f"{path}:{number}: a line of a list must have under {_LONGEST_LINE:,} "
                        "characters"
                    )
                yield line.removeprefix("\ufeff").strip()  # Joined files keep their marks.
        except UnicodeDecodeError:
            raise not_text from None


def _check_size(file: io.BufferedReader, limit: int) -> None:
    if os.fstat(file.fileno()).st_size > limit:
        raise _too_large(file, limit)


def _too_large(file: io.BufferedReader, limit: int) -> ModelError:
    return ModelError(f"{file.name}: it is over the limit of {limit:,} bytes for such a file.")
