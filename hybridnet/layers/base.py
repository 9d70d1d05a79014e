"""What every layer has."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, ClassVar

from hybridnet.blob import Blob, BlobList
from hybridnet.errors import ModelError, ShapeError
from hybridnet.formats import schema
from hybridnet.gradients import backpropagate
from hybridnet.graph import Value, leaf
from hybridnet.host_memory import Array
from hybridnet.layers.fillers import Filler
from hybridnet.limits import check_tensor
from hybridnet.primitives.noise import uniform
from hybridnet.tensor import Shape

ONE = range(1, 2)
TWO = range(2, 3)
THREE = range(3, 4)
SOME = range(1, sys.maxsize)
NONE = range(1)

Diffs = Sequence[Value | None]  # None is all zeros.
Gradients = dict[Value, Value]


class Layer:
    """One layer of a net: its definition and its weights."""

    param_field: ClassVar[str] = ""  # Its own message within a LayerParameter.
    bottom_counts: ClassVar[range] = ONE
    top_counts: ClassVar[range] = ONE
    is_loss: ClassVar[bool] = False

    shares_memory = False  # Its tops are its bottom under other shapes, as in Caffe.
    shares_diffs = True  # If it shares memory, its tops' diffs are its bottom's too.

    def __init__(self, spec: schema.Message, model_path: Path | None, index: int) -> None:
        self.spec, self.model_path, self.index = spec, model_path, index
        self.name: str = spec.name
        self.type: str = spec.type
        self.phase: int = spec.phase
        self.bottom_names: list[str] = list(spec.bottom)
        self.top_names: list[str] = list(spec.top) or ["(automatic)"] * self.is_loss
        self.param: Any = getattr(spec, self.param_field) if self.param_field else None
        self.blobs = BlobList()
        self.fillers: list[Filler] = []

    @property
    def exposed(self) -> Any:
        """What ``net.layers`` shows."""
        return self

    @property
    def loss_weights(self) -> list[float]:
        given = list(self.spec.loss_weight) or [float(self.is_loss)]
        return (given + [0.0] * len(self.top_names))[: len(self.top_names)]

    def setup(self, bottom: Sequence[Shape]) -> None:
        """Check the parameters and add the weights, once."""

    def add_weight(self, shape: Shape, filler: schema.Message | float = 0.0) -> None:
        """Add a blob, to be filled only if something reads it before a file replaces it."""
        blob = Blob.zeros(shape)
        check_tensor(blob.shape)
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

    # The bottoms that get no gradient, such as labels.
    passive_bottoms: ClassVar[Container[int]] = ()
    # Blobs that each pass replaces. They follow the bottoms into `forward`, and the tops out of it.
    state: Sequence[Blob] = ()
    # A built-in layer's promise that for a new batch or image size it would record the same ops,
    # as long as they are among those of ``net/template.py`` and accept the new shapes.
    ignores_sizes = False

    @property
    def weights(self) -> list[Value]:
        return [leaf(blob, blob.shape, constant=True) for blob in self.blobs]

    def state_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        return [blob.shape for blob in self.state]

    def noise(self, shape: Shape) -> Value:
        """Uniform values between 0 and 1, which are new in each pass."""
        return uniform(shape, self.index)

    @abstractmethod
    def forward(self, bottom: Sequence[Value]) -> Value | Sequence[Value]:
        """Record the tops. Their shapes follow from the ops."""

    def record(self, bottom: Sequence[Value]) -> list[Value]:
        result = self.forward(bottom)
        results = [result] if isinstance(result, Value) else list(result)
        tops = len(self.top_names)
        self.check(
            len(results) >= tops + len(self.state), f"it gave too few values for {tops} tops."
        )
        return results

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        """Record the gradient of each bottom and weight that has one, given the tops' diffs."""
        return backpropagate(zip(top, diffs, strict=False))


class HostLayer(Layer, ABC):
    """A layer that runs in Python, between plans: it reads data, or its shapes depend on values."""

    def connect(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Meet the net's own blobs, once, after `setup`."""

    @abstractmethod
    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        """Check the bottoms, and return the shapes that the tops have before the layer runs."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """For ``Net.reshape``. Tops whose shapes only a pass can tell keep those that they have."""
        self.check_bottoms([blob.shape for blob in bottom])

    def apart(self) -> "HostLayer":
        """Return a layer that can run on other blobs, and leave this one as it is."""
        return self

    def check_bottoms(self, bottom: Sequence[Shape]) -> None:
        self.top_shapes(bottom)

    @abstractmethod
    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Shape and fill the tops."""

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        """Overwrite the diffs of the bottoms that want one."""
        for blob, is_wanted in zip(bottom, propagate_down, strict=True):
            if is_wanted:
                blob.gradient.storage.clear()


class ArrayLayer(HostLayer, ABC):
    """A host layer that only computes arrays from arrays, so `Net.run` makes no blobs for it."""

    @abstractmethod
    def results(self, bottom: Sequence[Array]) -> Sequence[Array]:
        """Return a new array for each top, of any type. The bottoms must stay as they are."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob, values in zip(top, self.results([x.read() for x in bottom]), strict=True):
            blob.overwrite(values)


def axis_of(shape: Shape, axis: int) -> int:
    """Resolve an axis that may count from the end."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"a blob of shape {shape} has no axis {axis}.")
    return axis % len(shape)


def require_one_shape(values: Sequence[Value]) -> None:
    if len({x.shape for x in values}) > 1:
        raise ShapeError(f"its bottoms {' and '.join(str(x.shape) for x in values)} do not match.")
