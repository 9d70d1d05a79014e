"""The messages of ``caffe.proto`` as protobuf classes: ``schema.NetParameter`` and the rest.

They live in a pool of their own, so a program can also import its own ``caffe_pb2``. They are
built from a compiled descriptor set, which unlike generated code suits every protobuf release.
After editing a ``.proto`` file, rebuild the set from this folder::

    python -m grpc_tools.protoc -I. --descriptor_set_out=schema.binpb caffe.proto weights.proto
"""

from pathlib import Path
from typing import Any, Final, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

Message: TypeAlias = Any


def _load_pool() -> Any:
    pool: Any = descriptor_pool.DescriptorPool()
    compiled = Path(__file__).with_name("schema.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool


def message_class(full_name: str) -> Any:
    """Return the class of a message of either ``.proto`` file, such as ``weights.Blob``."""
    return message_factory.GetMessageClass(DESCRIPTOR.pool.FindMessageTypeByName(full_name))


DESCRIPTOR: Final = _load_pool().FindFileByName("caffe.proto")
Phase: Final = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name["Phase"])
TRAIN: Final[int] = Phase.Value("TRAIN")
TEST: Final[int] = Phase.Value("TEST")

_CLASSES = {name: message_class(f"caffe.{name}") for name in DESCRIPTOR.message_types_by_name}
for _class in _CLASSES.values():
    _class.__module__ = __name__  # Where pickle will look for it.

__all__ = ["DESCRIPTOR", "TEST", "TRAIN", "Phase"]
__all__.extend(_CLASSES)


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]


def __dir__() -> list[str]:
    return [*globals(), *_CLASSES]
