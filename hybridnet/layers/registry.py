"""The layer types by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from hybridnet.errors import ModelError, did_you_mean
from hybridnet.forks import import_before_fork
from hybridnet.formats import schema
from hybridnet.formats.caffe_forks import fork_hint
from hybridnet.layers import python
from hybridnet.layers.base import Layer

_LayerType = TypeVar("_LayerType", bound=type[Layer | python.Layer])

_registry: dict[str, Any] = {"Python": python.PythonLayer}
# Most deployed nets need none of these, and start sooner. The slowest to load come last.
_IMPORTED_LATE = (
    *("detection", "resizing", "proposal", "recurrent", "merge", "selection"),
    *("class_losses", "distance_losses", "stored_images", "hdf5", "operators"),
)
_REFUSED = {
    "WindowData": " Save the windows as photos and list them for ImageData, or use the deploy file."
}


def register_layer(*names: str) -> Callable[[_LayerType], _LayerType]:
    """Make a class the layer of these types: a `GraphLayer`, or a `Layer` as pycaffe has them."""
    if not all(isinstance(name, str) for name in names):
        raise ModelError('register_layer takes the names of types: @register_layer("MyType").')

    def register(layer_type: _LayerType) -> _LayerType:
        if not issubclass(layer_type, Layer | python.Layer):
            raise ModelError(f"{layer_type} must derive from hybridnet.Layer or GraphLayer.")
        yields = is_built_in(layer_type)  # To a user's layer of the same name.
        _registry.update({x: layer_type for x in names if not (yields and x in _registry)})
        return layer_type

    return register


def is_built_in(layer_type: type) -> bool:
    return layer_type.__module__.startswith(f"{__package__}.")


def layer_types(wanted: str | None = None) -> dict[str, Any]:
    """Return them all, or enough to include the wanted one."""
    for family in _IMPORTED_LATE:
        if wanted in _registry:
            break
        import_before_fork(f"{__package__}.{family}")
    return _registry


def layer_type_list() -> list[str]:
    return sorted(layer_types())


def create_layer(spec: schema.Message, model_path: Path | None, index: int) -> Layer:
    if (layer_type := layer_types(spec.type).get(spec.type)) is None:
        hint = _REFUSED.get(spec.type) or fork_hint(spec.type) or did_you_mean(spec.type, _registry)
        raise ModelError(f"hybridnet has no layer type {spec.type!r}.{hint}")
    if issubclass(layer_type, python.Layer):
        return python.PythonLayer(spec, model_path, index, layer_type)
    layer: Layer = layer_type(spec, model_path, index)
    for end, names, counts in (
        ("bottom", layer.bottom_names, layer.bottom_counts),
        ("top", layer.top_names, layer.top_counts),
    ):
        if len(names) not in counts:
            allowed = " or ".join(map(str, counts)) if len(counts) < 4 else f"{counts[0]} or more"
            raise ModelError(f"it has {len(names)} {end}(s), but {spec.type} takes {allowed}.")
    return layer
