"""The files of one extraction, kept so that a kill at any moment loses only the last second.

``X.npy.part`` gathers the rows, and ``X.npy.progress`` says how many of them are safely on disk.
``X.npy`` appears last, so wherever it exists, ``X.txt`` and ``X.json`` belong to it.
"""

import errno
import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import HybridnetError
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.image_list import as_line

_HEADER_BYTES = 128  # What NumPy pads the header of any two-dimensional array to.
_CHECKPOINT_SECONDS = 1.0


@dataclass(frozen=True)
class OutputFiles:
    features: Path
    names: Path
    record: Path
    draft: Path
    progress: Path

    @classmethod
    def named(cls, output: str | os.PathLike[str]) -> "OutputFiles":
        if Path(output).is_dir() or not os.path.basename(output):  # noqa: PTH119 - Path drops a "/".
            raise IsADirectoryError(errno.EISDIR, "The output must be a file", os.fspath(output))
        stem = os.fspath(output).removesuffix(".npy")
        suffixes = (".npy", ".txt", ".json", ".npy.part", ".npy.progress")
        return cls(*(Path(stem + suffix) for suffix in suffixes))


@dataclass
class Progress:
    """How far a job has come. Once it is done, this is the record beside the features."""

    job: dict[str, Any]  # All that decides the rows.
    rows: int = 0
    row_shape: list[int] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)  # The index and reason of each.

    @property
    def position(self) -> int:
        return self.rows + len(self.skipped)

    @property
    def width(self) -> int:
        return int(np.prod(self.row_shape))

    @property
    def file_size(self) -> int:
        return _HEADER_BYTES + 4 * self.rows * self.width

    @classmethod
    def read(cls, path: Path) -> "Progress | None":
        """Return None unless ``path`` holds what `write` wrote."""
        try:
            progress = cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return (
            progress if isinstance(progress.job, dict) and isinstance(progress.rows, int) else None
        )

    def write(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps(vars(self), indent=2).encode() + b"\n")


class RowWriter:
    """Appends to the draft from where ``progress`` says that it ends."""

    def __init__(self, files: OutputFiles, draft: BinaryIO, progress: Progress) -> None:
        self._files, self._draft, self._progress = files, draft, progress
        if progress.position == 0:
            files.progress.unlink(missing_ok=True)  # It must never describe another job's rows.
        draft.truncate(progress.file_size)
        draft.seek(progress.file_size)
        self._saved_at = -_CHECKPOINT_SECONDS

    def append(self, row: NDArray[np.float32]) -> None:
        self._draft.write(row.astype("<f4", copy=False).tobytes())
        self._progress.rows += 1
        if time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS:
            self.checkpoint()

    def checkpoint(self) -> None:
        if self._progress.rows:
            self._sync()
            self._progress.write(self._files.progress)
            self._saved_at = time.monotonic()

    def finish(self, names: Iterable[str]) -> None:
        files, progress = self._files, self._progress
        self._draft.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": (progress.rows, progress.width)}
        np.lib.format.write_array_header_1_0(self._draft, header)
        self._sync()
        files.features.unlink(missing_ok=True)
        with atomic_write(files.names) as file:
            file.writelines(f"{as_line(name)}\n".encode() for name in names)
        progress.write(files.record)
        files.draft.replace(files.features)
        files.progress.unlink(missing_ok=True)

    def _sync(self) -> None:
        self._draft.flush()
        os.fsync(self._draft.fileno())


@contextmanager
def locked_draft(files: OutputFiles) -> Iterator[BinaryIO]:
    """Open the draft for this process alone, and remove it afterwards if it holds nothing saved."""
    files.draft.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(files.draft, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as draft:
        try:
            fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HybridnetError(f"another process is writing {files.features}") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        try:
            yield draft
        finally:
            if not files.progress.exists():
                files.draft.unlink(missing_ok=True)
