"""Ways to damage a file: as a protobuf message, as text and as bytes. Each takes a `Random`."""

import math
import re

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

_SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65]
_LARGE = [255, 2**16, 2**24 + 1, 2**30, 2**31 - 1, 2**31, 2**32 - 1, 2**32 + 1, 2**40, 2**63 - 1]
_REALS = [0.0, -0.0, 0.1, 0.5, -0.5, 1e-45, 1e-9, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan]
_BITS = {Field.CPPTYPE_INT32: 32, Field.CPPTYPE_INT64: 64}
_UNSIGNED_BITS = {Field.CPPTYPE_UINT32: 32, Field.CPPTYPE_UINT64: 64}
_ODD_TEXTS = ["", " ", "\0", "é\u2028", "{0}%s", "x" * 300]
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\S')
_ODD_TOKENS = b"{ } [ ] < > : , ; \" ' # - 1e999 0x10 nan true layer layers \xff".split()


def whole(random, old=0):
    choices = random.choice(_SMALL), old + random.choice([-1, 1]), random.choice(_LARGE)
    number = random.choices(choices, (5, 2, 2))[0]
    return -number - random.randrange(2) if random.random() < 0.05 else number


def real(random):
    return random.choice(_REALS) if random.random() < 0.6 else float(whole(random))


def with_odd_values(array, random):
    array = np.array(array)
    for _ in range(random.randint(1, 3) if array.size else 0):
        value = real(random) if array.dtype.kind == "f" else _wrapped(whole(random), 64)
        array.flat[random.randrange(array.size)] = np.array(value).astype(array.dtype)
    return array


def odd_shape(shape, random):
    shape, place, size = list(shape), random.randint(0, len(shape)), abs(random.choice(_SMALL))
    shape[place : place + random.randrange(2)] = [size] * (random.random() < 0.8)
    return shape


def messages_in(message):
    found = [message]
    for parent in found:
        for field, value in parent.ListFields():
            if field.message_type:
                found += [value] if isinstance(value, Message) else value
    return found


def change_field(root, random, words):
    """Set, add, drop, repeat or move one value. Text comes from the message, or from ``words``."""
    messages = messages_in(root)
    message = random.choice(messages)
    given = [field for field, _ in message.ListFields()]
    field = random.choice(given if given and random.random() < 0.6 else message.DESCRIPTOR.fields)
    values = getattr(message, field.name)

    def new(old):
        if field.cpp_type != Field.CPPTYPE_STRING:
            return _number(field, old or 0, random)
        texts = (x for y in messages for x in _texts(y, field.name))
        text = random.choice(random.choice([[*texts, ""], [*words, *_ODD_TEXTS]]))
        return text.encode() if field.type == Field.TYPE_BYTES else text

    if random.random() < 0.1:
        message.ClearField(field.name)
    elif isinstance(values, Message):
        values.SetInParent()
        change_field(values, random, words)
    elif not hasattr(values, "append"):
        setattr(message, field.name, new(values))
    elif not values:
        values.add() if field.message_type else values.append(new(None))
    elif (place := random.randrange(len(values))) >= 0 and random.random() < 0.15:
        del values[place]
    elif field.message_type or random.random() < 0.2:
        values.insert(random.randint(0, len(values)), values[place])
    else:
        values[place] = new(values[place])


def _texts(message, name):
    """Blobs' and tensors' names stand in for each other, and any other text for its own kind."""
    wiring = ("bottom", "top", "input", "output")
    for field, value in message.ListFields():
        is_alike = field.name == name or (name in wiring and field.name in wiring)
        if is_alike and field.type == Field.TYPE_STRING:
            yield from [value] if isinstance(value, str) else value


def _wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _number(field, old, random):
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return not old
    if bits := _BITS.get(field.cpp_type):
        return _wrapped(whole(random, old), bits)
    if bits := _UNSIGNED_BITS.get(field.cpp_type):
        return whole(random, old) % 2**bits
    return real(random)


def change_tokens(text, random):
    tokens = list(_TOKEN.finditer(text))
    if not tokens:
        return random.choice(_ODD_TOKENS)
    (start, end), other = random.choice(tokens).span(), random.choice(tokens)[0]
    number, old = str(random.choice([whole(random), real(random)])).encode(), text[start:end]
    new = random.choice([b"", other, old + b" " + old, number, random.choice(_ODD_TOKENS)])
    return text[:start] + new + text[end:]


def change_bytes(content, random):
    start = random.randrange(len(content) + 1)
    end, before = min(start + random.choice([1, 1, 2, 4, 16]), len(content)), content[:start]
    flipped = bytes(x ^ 1 << random.randrange(8) for x in content[start : start + 1])
    source = random.randrange(len(content) + 1)
    return random.choice(
        [
            before,
            before + content[end:],
            before + flipped + content[start + 1 :],
            before + flipped + content[start + 1 :],
            before + random.randbytes(end - start) + content[end:],
            before + random.choice([b"\0", b"\x7f", b"\xff"]) * (end - start) + content[end:],
            before + content[source : source + 32] + content[start:],
        ]
    )
