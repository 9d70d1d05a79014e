"""The parts of pycaffe that stand round the net: images, writing and drawing nets, and wrappers."""

import sys
from types import ModuleType
from typing import Any

from hybridnet.pycaffe import classifier, coord_map, detector, draw, io, net_spec, proto

_MODULES = {
    "classifier": classifier,
    "coord_map": coord_map,
    "detector": detector,
    "draw": draw,
    "io": io,
    "net_spec": net_spec,
    "proto": proto,
    "proto.caffe_pb2": proto.caffe_pb2,
}


def publish_modules(package: str) -> None:
    """Let ``import <package>.io`` and the like find these very modules, as ``os.path`` does."""
    sys.modules.update({f"{package}.{name}": module for name, module in _MODULES.items()})


def publish_layer_functions(package: ModuleType) -> None:
    """Let the package ``hybridnet.layers`` double as pycaffe's ``layers``, the ``L`` of NetSpec."""

    def layer_function(name: str) -> Any:
        if not name[:1].isupper():  # Or it would hide a module that is not imported yet.
            raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
        return getattr(net_spec.layers, name)

    vars(package)["__getattr__"] = layer_function
