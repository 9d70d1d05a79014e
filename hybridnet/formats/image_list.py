"""Finding photos in folders and in list files."""

import csv
import filecmp
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hybridnet.errors import HybridnetError
from hybridnet.formats.names import check_file_name, quote
from hybridnet.formats.text import read_lines

# HEIC cannot be decoded. It is listed so that such photos are reported, not passed over.
_PHOTO_SUFFIX = r"\.(?:jpe?g|jpe|jfif|mpo|png|bmp|gif|p[bgpn]m|tiff?|webp|jp2|avif|hei[cf])"
_PHOTO_NAME = re.compile(rf"{_PHOTO_SUFFIX}\Z", re.IGNORECASE)
_LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")

# A name may hold spaces and commas, so its end is found by the first of these that fits.
_QUOTED_LINE = re.compile(r'("(?:[^"\\]|\\.)+")([\s,;].*)?')
_PLAIN_LINES = (
    re.compile(rf"([^\t]*{_PHOTO_SUFFIX})([\s,;].*)?", re.IGNORECASE),
    re.compile(r"([^\t]*)(\t.*)"),
    re.compile(r"(.*)([\s,;]-?\d+)"),
)


class ListedImage(NamedTuple):
    path: str
    label: str  # The rest of the line, with a tab between any columns; empty if there is none.
    line: int


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Expand photos, folders (searched in depth, in name order) and lists into photo paths."""
    found: list[str] = []
    for path in map(Path, paths):
        path.stat()  # A mistyped argument stops the job; only a photo inside it is skipped.
        if path.is_dir():
            found += _walk(path, ancestors=())
        elif path.suffix.lower() in _LIST_SUFFIXES:
            found += _listed_photos(path)
        else:
            found.append(str(path))
    return found


def _listed_photos(path: Path) -> list[str]:
    """One list never mixes two folders: a stray namesake would silently stand in for a photo."""
    here = [entry.path for entry in read_image_list(path)]
    if path.parent.samefile("."):
        return here
    beside = [os.path.join(path.parent, name) for name in here]  # noqa: PTH118 - see _walk.
    found_here, found_beside = (sum(map(os.path.exists, names)) for names in (here, beside))
    if found_here == found_beside:
        for a, b in zip(here, beside, strict=True):
            if os.path.exists(a) and os.path.exists(b) and not filecmp.cmp(a, b):  # noqa: PTH110
                raise HybridnetError(
                    f"{path}: its paths could mean {quote(a)} or {quote(b)}. Run from the list's "
                    "folder, or give full paths"
                )
    return beside if found_beside > found_here else here


def as_line(name: str) -> str:
    """Return a line of a list that reads back as exactly this name."""
    line = quote(name)
    return line if _split_line(line) == (name, "") else json.dumps(name, ensure_ascii=False)


def locate(name: str, named_in: Path | None) -> Path:
    """Find a file from the working folder, as Caffe does, or else beside the file that names it."""
    if named_in is not None and not os.path.lexists(name):
        beside = named_in.parent / name
        if os.path.lexists(beside):
            return beside
    return Path(check_file_name(name))


def read_image_list(path: str | os.PathLike[str]) -> Iterator[ListedImage]:
    """Read one ``path`` or ``path label`` per line."""
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip(",; \t"):  # Spreadsheets save an empty row as its separators.
            yield ListedImage(*_split_line(line), number)


def read_class_names(path: str | os.PathLike[str]) -> list[str]:
    """Read one name a line. One in quotes is a JSON string, or a spreadsheet's cell."""
    lines = filter(None, read_lines(path))
    return [_unquoted(line) if line[0] == '"' == line[-1] else line for line in lines]


def _unquoted(line: str) -> str:
    try:
        return str(json.loads(line))
    except ValueError:
        return ",".join(next(csv.reader([line])))


def _split_line(line: str) -> tuple[str, str]:
    if match := _QUOTED_LINE.fullmatch(line):
        with suppress(ValueError):
            if "\0" not in (name := json.loads(match[1])):
                return name, _bare_label(match[2])
    for pattern in _PLAIN_LINES:
        if match := pattern.fullmatch(line):
            return match[1].rstrip(), _bare_label(match[2])
    return line, ""


def _bare_label(rest: str | None) -> str:
    """``rest`` opens with what parts it from the path, and so tells what would part columns."""
    rest = (rest or "").strip(" ")
    if not rest.startswith((",", ";", "\t")):
        return rest.rstrip(",;").strip().strip('"')
    cells = next(csv.reader([rest], delimiter=rest[0], skipinitialspace=True))
    return "\t".join(filter(None, map(str.strip, cells)))


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    for name in sorted(os.listdir(folder)):  # noqa: PTH208 - names weigh less than Paths.
        if name.startswith("."):  # Caches, bins and macOS's "._" twins of each photo.
            continue
        path = folder / name
        if path.is_dir():
            yield from _walk(path, (*ancestors, real))
        elif _PHOTO_NAME.search(name) and not path.is_fifo():
            yield str(path)
