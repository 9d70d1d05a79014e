"""Writing a file so that readers see the old one or the whole new one, never a part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces ``path`` once the block has ended without an error."""
    target = Path(path).resolve()
    draft = _draft_beside(target)
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def make_draft_folder(path: Path, parents: bool = False) -> Path:
    """Return a new, hidden folder that can be renamed to ``path``, which any error names."""
    draft = _draft_beside(path.resolve())
    try:
        draft.mkdir(parents=parents)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    return draft


def _draft_beside(target: Path) -> Path:
    return target.parent / f".{secrets.token_hex(8)}.part"
