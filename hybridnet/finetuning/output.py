"""The output folder, which appears whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridnet.errors import HybridnetError
from hybridnet.formats.atomic import draft_folder
from hybridnet.zoo import folder

PLOT = "training.svg"
RECORD = "training.json"
_OWN_FILES = {*folder.FILES, PLOT, RECORD, ".DS_Store"}


def holds_files(output: Path) -> bool:
    return output.exists() and any(output.iterdir())


def check_output(output: Path, overwrite: bool) -> None:
    """Refuse now what could not be written, or should not be replaced, after training."""
    if holds_files(output):
        own = _OWN_FILES if (output / RECORD).exists() else set()  # Others have these names too.
        if foreign := {file.name for file in output.iterdir()} - own:
            raise HybridnetError(
                f"{output} holds {min(foreign)!r}, which is no part of a result; choose another -o"
            )
        if not overwrite:
            raise FileExistsError(errno.EEXIST, "it exists; --overwrite replaces it", str(output))
    if os.path.ismount(output.resolve()) or output.resolve() == Path.cwd():
        raise HybridnetError(
            f"{output} is a mount point or the working folder; choose a folder inside it"
        )
    with draft_folder(output, parents=True):
        pass


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes ``output`` once the block has ended without an error."""
    target = output.resolve()
    with draft_folder(output, parents=True) as draft:
        yield draft
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        if not target.exists():
            draft.rename(target)
            return
        old = target.rename(draft.with_suffix(".old"))
        draft.rename(target)
    for path in old.iterdir():
        if path.name not in _OWN_FILES:  # Someone put it there during training.
            path.rename(target / path.name)
    shutil.rmtree(old)
