"""What every layer has, and the registry of layer types."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from hybridnet.blob import Blob, BlobList
from hybridnet.errors import ModelError, ShapeError, did_you_mean
from hybridnet.formats import schema
from hybridnet.graph import Value, leaf
from hybridnet.host_memory import Array
from hybridnet.layers.fillers import Filler
from hybridnet.tensor import Shape

ONE = range(1, 2)
TWO = range(2, 3)
SOME = range(1, sys.maxsize)
NONE = range(1)


class Layer:
    """One layer of a net: its definition and its weights."""

    param_field: ClassVar[str] = ""  # Its own message within a LayerParameter.
    bottom_counts: ClassVar[range] = ONE
    top_counts: ClassVar[range] = ONE
    is_loss: ClassVar[bool] = False

    shares_memory = False  # Its tops are its bottom under other shapes, as in Caffe.
    refusal = ""  # Why it cannot run, if it can only be loaded and described.

    def __init__(self, spec: schema.Message, model_path: Path | None) -> None:
        self.spec, self.model_path = spec, model_path
        self.name: str = spec.name
        self.type: str = spec.type
        self.phase: int = spec.phase
        self.bottom_names: list[str] = list(spec.bottom)
        self.top_names: list[str] = list(spec.top) or ["(automatic)"] * self.is_loss
        self.param: Any = getattr(spec, self.param_field) if self.param_field else None
        self.blobs = BlobList()
        self.fillers: list[Filler] = []

    def setup(self, bottom: Sequence[Shape]) -> None:
        """Check the parameters and add the weights, once."""

    def add_weight(self, shape: Shape, filler: schema.Message | float = 0.0) -> None:
        """Add a blob, to be filled only if something reads it before a file replaces it."""
        blob = Blob.zeros(shape)
        self.fillers.append(Filler(filler, blob.shape))
        blob.storage.pending = self.fillers[-1]
        self.blobs.append(blob)

    def filler_or(self, field: str, default: float) -> schema.Message | float:
        return getattr(self.param, field) if self.param.HasField(field) else default

    def check(self, condition: object, message: str) -> None:
        if not condition:
            raise ModelError(message)

    def __repr__(self) -> str:
        return f"<{self.type} layer {self.name!r}>"


class GraphLayer(Layer, ABC):
    """A layer made of ops, which the planner fuses with its neighbours."""

    @property
    def weights(self) -> list[Value]:
        return [leaf(blob, blob.shape, constant=True) for blob in self.blobs]

    @abstractmethod
    def forward(self, bottom: Sequence[Value]) -> Value | Sequence[Value]:
        """Record the tops. Their shapes follow from the ops."""


class HostLayer(Layer, ABC):
    """A layer that runs in Python, between plans: it has state, or its shapes depend on values."""

    @abstractmethod
    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        """Check the bottoms, and return the shapes that the tops have before the layer runs."""

    @abstractmethod
    def compute(self, bottom: Sequence[Array]) -> Sequence[Array]:
        """Return the tops, and leave the bottoms as they are."""


_registry: dict[str, type[Layer]] = {}
_LayerType = TypeVar("_LayerType", bound=type[Layer])


def register_layer(*names: str) -> Callable[[_LayerType], _LayerType]:
    def register(layer_type: _LayerType) -> _LayerType:
        _registry.update(dict.fromkeys(names, layer_type))
        return layer_type

    return register


def layer_type_list() -> list[str]:
    return sorted(_registry)


def create_layer(spec: schema.Message, model_path: Path | None) -> Layer:
    if spec.type not in _registry:
        raise ModelError(
            f"hybridnet has no layer type {spec.type!r}.{did_you_mean(spec.type, _registry)}"
        )
    layer = _registry[spec.type](spec, model_path)
    for end, names, counts in (
        ("bottom", layer.bottom_names, layer.bottom_counts),
        ("top", layer.top_names, layer.top_counts),
    ):
        if len(names) not in counts:
            allowed = " or ".join(map(str, counts)) if len(counts) < 4 else f"{counts[0]} or more"
            raise ModelError(f"it has {len(names)} {end}(s), but {spec.type} takes {allowed}.")
    return layer


def axis_of(shape: Shape, axis: int) -> int:
    """Resolve an axis that may count from the end."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"a blob of shape {shape} has no axis {axis}.")
    return axis % len(shape)
