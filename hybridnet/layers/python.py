"""Layers that users write against blobs, as in pycaffe."""

import abc
import copy
import enum
import importlib
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet.blob import Blob, BlobList
from hybridnet.errors import HybridnetError, ModelError
from hybridnet.forks import own_lock
from hybridnet.formats import schema
from hybridnet.host_memory import is_live_view
from hybridnet.layers import base
from hybridnet.tensor import Shape

# A definition chooses the module, and importing runs code. While the command or the C interface
# forbids that, this says how their user can allow it.
import_ban = ContextVar("import_ban", default="")


class Phase(enum.IntEnum):
    """An integer for Caffe's layers, and a name for those of Faster R-CNN."""

    TRAIN = schema.TRAIN
    TEST = schema.TEST

    def __str__(self) -> str:
        return self.name


class _LayerType(abc.ABCMeta):
    def __instancecheck__(cls, instance: Any) -> bool:
        """As in pycaffe, the built-in layers of a net are instances of `Layer` too."""
        is_built_in = cls is Layer and isinstance(instance, base.Layer)
        return is_built_in or super().__instancecheck__(instance)


class Layer(metaclass=_LayerType):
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


class PythonLayer(base.HostLayer):
    """Runs a class derived from `Layer`, which ``python_param`` names."""

    param_field = "python_param"
    bottom_counts = top_counts = range(sys.maxsize)
    _lock = own_lock()

    def __init__(
        self,
        spec: schema.Message,
        model_path: Path | None,
        index: int,
        user_class: type[Layer] | None = None,
    ) -> None:
        super().__init__(spec, model_path, index)
        user_class, text = user_class or self._imported_class(), self.param.param_str
        # A separate object, so that no attribute of the user's can replace one of ours.
        self._user = user_class.__new__(user_class)
        given = {"blobs": self.blobs, "type": self.type, "phase": Phase(self.phase)}
        vars(self._user).update(given, param_str=text, param_str_=text)
        user_class.__init__(self._user, spec)

    def _imported_class(self) -> type[Layer]:
        module_name, name = self.param.module, self.param.layer
        self.check(module_name.split(".")[0] and name, "set python_param's module and layer.")
        self.check(
            not import_ban.get(),
            f"it runs code from {module_name!r}. If you trust that, {import_ban.get()}.",
        )
        from hybridnet.layers.vetting import vet

        vet(module_name, name, Layer)
        try:
            found = getattr(importlib.import_module(module_name), name, None)
        except (ImportError, SyntaxError) as error:
            raise ModelError(f"cannot import {module_name!r}: {error}.") from error
        if not (isinstance(found, type) and issubclass(found, Layer)):
            raise ModelError(f"{module_name}.{name} is not a class derived from caffe.Layer.")
        return found

    @property
    def exposed(self) -> Layer:
        return self._user

    def apart(self) -> "PythonLayer":
        """Such classes keep what one pass leaves for the next in attributes."""
        twin = copy.copy(self)
        twin._lock = self._lock  # They still share any objects but arrays.
        twin._user = type(self._user).__new__(type(self._user))  # A copy would obey __getstate__.
        vars(twin._user).update(vars(self._user))
        arrays = {name: x for name, x in vars(self._user).items() if isinstance(x, np.ndarray)}
        vars(twin._user).update((name, x.copy()) for name, x in arrays.items())
        return twin

    @property
    def attributes(self) -> Any:
        """The user's state, for a copy of the net. There, ``setup`` finds its own blobs again."""
        state = self._user.__getstate__()
        if isinstance(state, dict):
            return {name: x for name, x in state.items() if not _is_part_of_net(x)}
        return state

    @attributes.setter
    def attributes(self, state: Any) -> None:
        getattr(self._user, "__setstate__", vars(self._user).update)(state or {})

    def connect(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self._call(self._user.setup, bottom, top)
        self.reshape(bottom, top)

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        if list(bottom) == self._bottom_shapes:
            return self._top_shapes
        blobs = dict(zip(self.top_names, map(Blob.zeros, self._top_shapes), strict=True))
        blobs |= zip(self.bottom_names, map(Blob.zeros, bottom), strict=True)
        top = [blobs[name] for name in self.top_names]
        self.apart().reshape([blobs[name] for name in self.bottom_names], top)
        return [blob.shape for blob in top]

    def check_bottoms(self, bottom: Sequence[Shape]) -> None:
        """The user's ``reshape`` does."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self._bottom_shapes = [blob.shape for blob in bottom]
        self._call(self._user.reshape, bottom, top)
        self._top_shapes = [blob.shape for blob in top]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.reshape(bottom, top)
        self._call(self._user.forward, bottom, top)
        self._top_shapes = [blob.shape for blob in top]

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        self._call(self._user.backward, top, propagate_down, bottom)

    def _call(self, method: Callable[..., None], *arguments: Sequence[Any]) -> None:
        try:
            with self._lock:
                method(*map(list, arguments))
        except Exception as error:
            if not isinstance(error, HybridnetError):  # The net names the layer in those.
                error.add_note(f"In the Python layer {self.name!r}.")
            raise


def _is_part_of_net(value: Any) -> bool:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Blob | np.ndarray):
        return all(map(_is_part_of_net, value))
    return isinstance(value, Blob | BlobList) or is_live_view(value)
