"""Telling from its first bytes what a file is, when it is not the file that was meant."""

import io
import os
import re
from pathlib import Path

from hybridnet.errors import ModelError

HEAD_SIZE = 4096

_HDF5 = b"\x89HDF\r\n"
_BOM = rb"(?:\xef\xbb\xbf)?"
_FAILED_DOWNLOADS = {
    _BOM + rb"\s*\Z": "the file is empty. Download or save it again.",
    _BOM + rb"\s*<(?i:!doctype|!--|\?xml|html|head|body|meta|script)": (
        "this is an HTML page, not the file itself. Download it again from the link to the raw "
        "file."
    ),
    rb"version https://git-lfs": (
        "this is a Git LFS pointer, not the file itself. Fetch it with 'git lfs pull'."
    ),
}
_COMPLAINTS = _FAILED_DOWNLOADS | {
    _HDF5: (
        "this is an HDF5 file, which holds weights or data. If it is the weights, the arguments "
        "look swapped: the .prototxt comes first."
    ),
    # These two are zip files, known by an early member. Older checkpoints are pickles.
    rb"PK\x03\x04.{26}[^\0]*/data\.pkl|\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": (
        "this is a PyTorch checkpoint. Export the model to ONNX, and load that."
    ),
    rb"PK\x03\x04.*(?:\[Content_Types]\.xml|xl/|docProps/|opendocument\.)": (
        "this is a spreadsheet or a document. Save it as plain text or CSV, in UTF-8."
    ),
    rb"\{\\rtf": "this is rich text (RTF). Save it as plain text, in UTF-8.",
    rb'.{4}\0{4}\{\s*"': "this is a safetensors file. Export the model to ONNX, and load that.",
    # zip, gzip, bzip2, xz, 7z, rar and tar.
    rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar(?:\0|  \0)": (
        "this is an archive. Unpack it and pass the model file inside."
    ),
    # An iteration count, then the name of the weights that were saved beside it.
    rb"\x08.{1,5}\x12.*\.caffemodel": (
        "this is a solver state (.solverstate), which holds neither layers nor weights. "
        "The weights are in the .caffemodel saved beside it."
    ),
}


def complaint_about(head: bytes) -> str | None:
    """Return the cause and the remedy if the file is of a kind often passed by mistake."""
    return _first_that_fits(_COMPLAINTS, head)


def failed_download(head: bytes) -> str | None:
    """As `complaint_about`, for only the kinds that may stand in for any file."""
    return _first_that_fits(_FAILED_DOWNLOADS, head)


def head_of(file: io.BufferedReader) -> bytes:
    """Return the first bytes, and leave them to be read."""
    return file.peek(HEAD_SIZE)[:HEAD_SIZE]


def refuse_mistaken(file: io.BufferedReader) -> None:
    if complaint := complaint_about(head_of(file)):
        raise ModelError(f"{file.name}: {complaint}")


def refuse_failed_download(path: str | os.PathLike[str]) -> None:
    with Path(path).open("rb") as file:
        if complaint := failed_download(head_of(file)):
            raise ModelError(f"{path}: {complaint}")


def _first_that_fits(complaints: dict[bytes, str], head: bytes) -> str | None:
    fitting = (x for signature, x in complaints.items() if re.match(signature, head, re.DOTALL))
    return next(fitting, None)


def is_hdf5(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():  # Looking would take the first bytes out of a pipe.
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_HDF5)) == _HDF5


def is_onnx(model: object) -> bool:
    """An ONNX file has no signature, so it goes by its name."""
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx"


def is_binary(head: bytes) -> bool:
    """Whether there are control characters, which no editor puts in text."""
    return re.search(rb"[\x00-\x08\x0e-\x19]", head) is not None


def resembles_weights(head: bytes) -> bool:
    """Whether the file opens as a caffemodel does: with a name, a V1 layer, an input or a layer."""
    return is_binary(head) and head.startswith((b"\x0a", b"\x12", b"\x1a", b"\xa2\x06"))


def resembles_definition(head: bytes) -> bool:
    """Whether the file is text with a field that net definitions open with."""
    field = re.search(rb"\blayers?\s*:?\s*[{<]|\b(?:name|input)\s*:\s*[\"']", head)
    return field is not None and not is_binary(head)


def resembles_list(head: bytes) -> bool:
    """Whether the file is text that could be names, which may well hold markup."""
    return not (is_binary(head) or re.match(rb"\s*<!(?i:doctype)|version https:|\{\\rtf", head))
