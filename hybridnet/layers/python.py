"""Layers that users write against blobs, as in pycaffe."""

import enum
import importlib
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hybridnet.blob import Blob, BlobList
from hybridnet.errors import HybridnetError, ModelError, did_you_mean
from hybridnet.formats import schema
from hybridnet.layers.base import HostLayer
from hybridnet.tensor import Shape

# A definition chooses the module, and importing runs code. The command turns this off.
may_import = ContextVar("may_import", default=True)


class Phase(enum.IntEnum):
    """An integer for Caffe's layers, and a name for those of Faster R-CNN."""

    TRAIN = schema.TRAIN
    TEST = schema.TEST

    def __str__(self) -> str:
        return self.name


class Layer:
    """The base of Python layers. Methods get lists of blobs; ``setup`` may add to ``blobs``."""

    blobs: BlobList
    type: str
    phase: Phase
    param_str: str

    def __init__(self, layer_param: Any = None) -> None:
        pass

    def setup(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Called once, when the net is built."""

    def reshape(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Called after ``setup`` and before each ``forward``, to shape the tops."""

    def forward(self, bottom: list[Blob], top: list[Blob]) -> None:
        raise ModelError(f"{type(self).__name__} has no forward method.")

    def backward(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        raise ModelError(f"{type(self).__name__} has no backward method.")


class PythonLayer(HostLayer):
    """Runs a class derived from `Layer`, which ``python_param`` names."""

    param_field = "python_param"
    bottom_counts = top_counts = range(sys.maxsize)

    def __init__(
        self,
        spec: schema.Message,
        model_path: Path | None,
        index: int,
        user_class: type[Layer] | None = None,
    ) -> None:
        super().__init__(spec, model_path, index)
        user_class = user_class or self._imported_class()
        self._lock = threading.RLock()  # Such classes keep what they like in attributes.
        # A separate object, so that no attribute of the user's can replace one of ours.
        self._user = user_class() if user_class.__init__ is Layer.__init__ else user_class(spec)
        text = self.param.param_str
        given = {"blobs": self.blobs, "type": self.type, "phase": Phase(self.phase)}
        vars(self._user).update(given, param_str=text, param_str_=text)

    def _imported_class(self) -> type[Layer]:
        module_name, name = self.param.module, self.param.layer
        self.check(module_name[:1].isidentifier() and name, "set python_param's module and layer.")
        self.check(
            may_import.get(),
            f"it runs code from {module_name!r}. If you trust that, pass --allow-python-layers.",
        )
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise ModelError(
                f"cannot import {module_name!r}: {error}. Add its folder to sys.path or PYTHONPATH."
            ) from error
        found = getattr(module, name, None)
        if found is None:
            raise ModelError(f"{module_name!r} has no {name!r}.{did_you_mean(name, dir(module))}")
        if not (isinstance(found, type) and issubclass(found, Layer)):
            raise ModelError(f"{module_name}.{name} is not a class derived from caffe.Layer.")
        return found

    @property
    def exposed(self) -> Layer:
        return self._user

    def connect(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        with self._calling():
            self._user.setup(list(bottom), list(top))
            self._reshape(bottom, top)

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        with self._calling():
            if list(bottom) != self._bottom_shapes:
                blobs = dict(zip(self.top_names, map(Blob.zeros, self._top_shapes), strict=True))
                blobs |= zip(self.bottom_names, map(Blob.zeros, bottom), strict=True)
                self._reshape(
                    *([blobs[x] for x in end] for end in (self.bottom_names, self.top_names))
                )
            return self._top_shapes

    def check_bottoms(self, bottom: Sequence[Shape]) -> None:
        """`forward` does, on the real blobs."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        with self._calling():
            self._reshape(bottom, top)
            self._user.forward(list(bottom), list(top))

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        with self._calling():
            self._user.backward(list(top), list(propagate_down), list(bottom))

    def _reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        shapes = [blob.shape for blob in bottom]
        self._user.reshape(list(bottom), list(top))
        self._bottom_shapes, self._top_shapes = shapes, [blob.shape for blob in top]

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except Exception as error:
                if not isinstance(error, HybridnetError):  # The net names the layer in those.
                    error.add_note(f"In the Python layer {self.name!r}.")
                raise
