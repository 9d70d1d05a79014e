"""Writing any file, layer or class name as one line of plain text."""

import errno
import json
import os
import re
import unicodedata

from hybridnet.errors import ModelError

# Control codes, line separators, what turns the text round or is barred from XML, and the
# surrogates that stand for bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff\ud800-\udfff]")


def quote(name: str) -> str:
    """Return ``name`` as it is, or as a JSON string where a line could not hold it."""
    if _UNSAFE.search(name) or name != name.strip() or name.startswith('"'):
        return one_line(json.dumps(name, ensure_ascii=False))
    return name


def one_line(text: str) -> str:
    """Escape whatever in ``text`` would break a line or steer a terminal."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def explain(error: BaseException) -> str:
    """Return an error's message as one line that starts with the file it concerns."""
    if isinstance(error, OSError) and error.filename is not None:
        hint = why_missing(str(error.filename)) if error.errno == errno.ENOENT else ""
        return f"{quote(str(error.filename))}: {error.strerror}{hint}"
    return one_line(re.sub(r"\s*\n\s*", " ", str(error)))


def why_missing(path: str) -> str:
    """Return, after a space, the cause if a path that looks right finds no file; or nothing."""
    if re.search(r"[\\\a\b\f\r\t\v]", path):  # In a prototxt, data\train has a tab.
        return " (write paths with forward slashes)"
    spellings = {unicodedata.normalize(form, path) for form in ("NFC", "NFD")} - {path}
    if any(map(os.path.lexists, spellings)):
        return " (the file's name has its accents in another Unicode form, as from a Mac)"
    return ""


def check_file_name(name: str) -> str:
    if "\0" in name:
        raise ModelError(f"{quote(name)} cannot name a file: it holds a NUL character.")
    return name
