"""Setting the fields of protobuf messages from plain Python and NumPy values."""

from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from hybridnet.errors import ModelError, did_you_mean
from hybridnet.formats import schema
from hybridnet.formats.caffe_forks import fork_hint


class SpecError(ModelError, AttributeError, TypeError):
    """A net cannot be written as specified. Scripts catch any of the three built-in bases."""


def assign_proto(proto: schema.Message, name: str, val: Any) -> None:
    """Set a field: a message from a dict, and a repeated field from a list or from one item."""
    if (field := proto.DESCRIPTOR.fields_by_name.get(name)) is None:
        hint = fork_hint(name) or did_you_mean(name, proto.DESCRIPTOR.fields_by_name)
        raise SpecError(f"{proto.DESCRIPTOR.name} has no field {name!r}.{hint}")
    value = val.tolist() if isinstance(val, np.ndarray) else val
    current = getattr(proto, name)
    try:
        if isinstance(current, MutableSequence):
            for item in value if isinstance(value, list | tuple | range) else [value]:
                if field.message_type:
                    _fill(getattr(proto, name).add(), item)
                else:
                    current.append(_scalar(field, item))
        elif field.message_type:
            _fill(current, value)
        else:
            setattr(proto, name, _scalar(field, value))
    except SpecError:
        raise
    except (TypeError, ValueError) as error:
        raise SpecError(f"{proto.DESCRIPTOR.name}.{name} cannot be {val!r}: {error}") from None


def _fill(message: schema.Message, fields: Any) -> None:
    if isinstance(fields, Message):
        message.MergeFrom(fields)
    elif isinstance(fields, Mapping):
        for name, value in fields.items():
            assign_proto(message, name, value)
    else:
        raise TypeError(f"give a dict of the fields of {message.DESCRIPTOR.name}")


def _scalar(field: Any, value: Any) -> Any:
    """Take 4.0 for 4, which is what ``16 / 4`` has become in a script from Python 2."""
    value = value.item() if isinstance(value, np.generic) else value
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole and type(field.default_value) is not bool else value
