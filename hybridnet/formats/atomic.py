"""Writing a file or a folder so that readers see the old one or the whole new one, never a part.

A draft is locked while it is written. One that a killed process left is therefore free, and the
next process to write the same output removes it.
"""

import fcntl
import functools
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces ``path`` once the block has ended without an error."""
    target = Path(path).resolve()
    with _draft_of(path) as draft, draft.open("x+b") as file:
        _lock(file.fileno())
        yield file
        file.flush()
        os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def draft_folder(path: Path, parents: bool = False) -> Iterator[Path]:
    """Yield a new, hidden folder beside ``path``. Unless the block renames it, it is removed."""
    with _draft_of(path) as draft:
        try:
            draft.mkdir(parents=parents)
        except OSError as error:  # It may name a parent.
            raise OSError(error.errno, error.strerror, str(draft)) from None
        with _opened(draft) as descriptor:
            _lock(descriptor)
            yield draft


@contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a name for a draft. An error about the draft names ``path`` instead."""
    target = Path(path).resolve()
    prefix = f".{zlib.crc32(os.fsencode(target.name)):08x}."
    _remove_abandoned(target.parent, prefix)
    draft = target.parent / f"{prefix}{os.urandom(8).hex()}.part"
    try:
        yield draft
    except OSError as error:
        if error.filename == str(draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        _remove(draft)


@functools.lru_cache  # A checkpoint is written every second, perhaps among a million photos.
def _remove_abandoned(folder: Path, prefix: str) -> None:
    for draft in folder.glob(f"{prefix}*.part"):
        with suppress(OSError), _opened(draft) as descriptor:
            # An empty one may be new, and about to be locked.
            is_begun = any(draft.iterdir()) if draft.is_dir() else draft.stat().st_size
            if is_begun and _lock(descriptor):
                _remove(draft)


@contextmanager
def _opened(draft: Path) -> Iterator[int]:
    descriptor = os.open(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    """Return False if someone else has the lock, or the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _remove(draft: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
