"""The lists of photos and class numbers that ImageData and convert_imageset read."""

from __future__ import annotations

import os
import re
from pathlib import Path

from hybridnet.errors import ImageError, ModelError
from hybridnet.formats import pillow
from hybridnet.formats.image_list import ListedImage, read_image_list
from hybridnet.formats.images import decode_like_caffe
from hybridnet.formats.names import explain, quote, why_missing

# Spreadsheets and NumPy write 3 as 3.0, or as 3.000e+00.
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE][+-][0-9]+)?")
_ENTRIES_TO_TRY = 100


def class_number(label: str) -> int | None:
    is_whole = _NUMBER.fullmatch(label) and float(label).is_integer()
    return int(float(label)) if is_whole and abs(float(label)) < 2**31 else None


def how_to_write(example: str) -> str:
    return f"A list has no header or title. Write each line as: photo.jpg {example}"


class LabelledList:
    """A list's entries. If no line has a label, every label is 0, as in Caffe."""

    def __init__(self, path: Path, root_folder: str) -> None:
        self.path = path
        self.entries = list(read_image_list(path))
        if not self.entries:
            raise ModelError(f"{path} lists no images")
        self.has_labels = any(entry.label for entry in self.entries)
        self.labels = [self._label(index) if self.has_labels else 0 for index in range(len(self))]
        self._root = _find_root(root_folder, path, self.entries[:_ENTRIES_TO_TRY])

    def __len__(self) -> int:
        return len(self.entries)

    def place(self, index: int) -> str:
        return f"{self.path}:{self.entries[index].line}"

    def file(self, index: int) -> str:
        return self._root + self.entries[index].path

    def read(self, index: int) -> pillow.Image.Image:
        try:
            with open(self.file(index), "rb") as file:  # noqa: PTH123 - Path interns each name.
                return decode_like_caffe(file, quote(file.name))
        except (OSError, ImageError) as error:
            raise ImageError(f"{self.place(index)}: {explain(error)}") from None

    def check_files(self) -> None:
        missing = [index for index in range(len(self)) if not os.path.isfile(self.file(index))]  # noqa: PTH113
        if missing:
            file = self.file(missing[0])
            raise ImageError(
                f"{self.place(missing[0])}: there is no image {file!r}{why_missing(file)}. "
                f"{len(missing)} of the {len(self)} listed are missing."
            )

    def _label(self, index: int) -> int:
        label = self.entries[index].label
        if (number := class_number(label)) is not None:
            return number
        problem = f"the label {label!r} is not a class number" if label else "it has no label"
        raise ModelError(f"{self.place(index)}: {problem}. {how_to_write('3')}")


def _find_root(root_folder: str, list_path: Path, entries: list[ListedImage]) -> str:
    """Return one prefix for every name: Caffe's, unless another finds more of the photos."""
    prefixes = [root_folder, root_folder + os.sep] if root_folder else [""]
    prefixes += [os.path.join(list_path.parent, prefix) for prefix in prefixes]  # noqa: PTH118
    names = [entry.path for entry in entries]
    return max(prefixes, key=lambda prefix: sum(os.path.lexists(prefix + name) for name in names))
