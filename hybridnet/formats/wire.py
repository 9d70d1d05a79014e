"""Protobuf's framing of fields, so that arrays pass to and from a file without being copied."""

import ctypes
from typing import Any

from google.protobuf import message_factory

_VARINT, _LENGTH_DELIMITED = 0, 2
_WORTH_A_VIEW = 4096  # Bytes. Python also walks no more than a field for each such stretch.


def as_field(number: int, pieces: list[memoryview]) -> list[memoryview]:
    """Frame bytes as a length-delimited field. Protobuf would copy them three times to do it."""
    prefix = _varint(number << 3 | _LENGTH_DELIMITED) + _varint(sum(map(len, pieces)))
    return [memoryview(prefix), *pieces]


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def parse_in_place(kind: Any, content: memoryview) -> Any:
    """As ``kind.FromString``, but repeated bytes, at any depth, may be views of the content.

    The content is used up: each long view is moved to where floats can be read from it.
    """
    return (
        kind.FromString(bytes(content)) if len(content) < _WORTH_A_VIEW else _Viewed(kind, content)
    )


class _Viewed:
    """A message whose repeated fields are cut out by hand. Protobuf reads and judges all else."""

    def __init__(self, kind: Any, content: memoryview) -> None:
        self._views: dict[str, list[Any]] = {}
        rest = []
        for _ in range(64 + len(content) // _WORTH_A_VIEW):
            key, start = _read_varint(content, 0)
            size, start = _read_varint(content, start)
            end = start + size * (key & 7 == _LENGTH_DELIMITED)
            if key & 7 not in (_VARINT, _LENGTH_DELIMITED) or end > len(content):
                break
            field = kind.DESCRIPTOR.fields_by_number.get(key >> 3)
            if key & 7 == _LENGTH_DELIMITED and field and field.default_value == []:
                value = content[start:end]
                if field.message_type:
                    value = parse_in_place(
                        message_factory.GetMessageClass(field.message_type), value
                    )
                elif size >= _WORTH_A_VIEW:
                    value = _aligned(content, start, end)
                self._views.setdefault(field.name, []).append(value)
            else:
                rest.append(content[:end])
            content = content[end:]
        self._message = kind.FromString(b"".join([*rest, content]))

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._message, name)
        return [*self._views[name], *value] if name in self._views else value


def _aligned(content: memoryview, start: int, end: int) -> memoryview:
    """Move a field back over its key and its length, which take three bytes or more."""
    back = (ctypes.addressof(ctypes.c_char.from_buffer(content)) + start) % 4
    if back:
        content[start - back : end - back] = content[start:end]
    return content[start - back : end - back]


def _read_varint(content: memoryview, start: int) -> tuple[int, int]:
    """Return the number and where it ends: past the content, if it has no end."""
    number = 0
    for place, byte in enumerate(content[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    return 0, len(content) + 1
