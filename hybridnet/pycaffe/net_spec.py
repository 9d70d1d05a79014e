"""Writing net definitions in Python: ``n.conv = L.Convolution(n.data, num_output=8, ...)``."""

import functools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from hybridnet.errors import UnknownNameError, did_you_mean
from hybridnet.formats import schema
from hybridnet.pycaffe.fields import SpecError, assign_proto

__all__ = [
    "Function",
    "Layers",
    "NetSpec",
    "Parameters",
    "Top",
    "assign_proto",
    "layers",
    "param_name_dict",
    "params",
    "to_proto",
]

# Types whose settings are in a message that is named after another type.
_BORROWED_PARAMS = {
    "ConvolutionDepthwise": "convolution",
    "Deconvolution": "convolution",
    "DepthwiseConvolution": "convolution",
    "Im2col": "convolution",
    "LSTM": "recurrent",
    "RNN": "recurrent",
}


class UnknownAttributeError(UnknownNameError, AttributeError):
    """``hasattr`` expects an AttributeError, and pycaffe's scripts a KeyError."""


class Top:
    """Output ``n`` of the layer ``fn``."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> schema.Message:
        """Return the NetParameter that computes this top."""
        return to_proto(self)


class Function:
    """One layer, with its bottoms and its settings."""

    def __init__(self, type_name: str, inputs: Sequence[Top], params: Mapping[str, Any]) -> None:
        for index, bottom in enumerate(inputs):
            if not isinstance(bottom, Top):
                raise SpecError(
                    f"Bottom {index} of {type_name} is a {type(bottom).__name__}, not a Top. "
                    "Pass each top of another layer on its own."
                )
        self.type_name, self.inputs, self.params = type_name, inputs, dict(params)
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


class NetSpec:
    """Tops by name, as attributes or as items. A layer takes the name of its first top."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})  # Absent while a copy is being built.
        if name not in tops:
            hint = did_you_mean(str(name), tops)
            raise UnknownAttributeError(f"The NetSpec has no top {name!r}.{hint}")
        return tops[name]

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __getattr__, __setattr__, __delattr__ = __getitem__, __setitem__, __delitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self.tops)

    def keys(self) -> list[str]:
        return list(self.tops)

    def to_proto(self) -> schema.Message:
        """Return the NetParameter that computes every top."""
        return _write_net(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """``L.<Type>(*bottoms, ntop=1, in_place=False, **settings)``, for any type.

    It returns the top, a tuple of several, or with ``ntop=0`` the layer.
    """

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("_"):
            raise AttributeError(type_name)

        def add_layer(*bottoms: Top, **settings: Any) -> Top | tuple[Top, ...] | Function:
            function = Function(type_name, bottoms, settings)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return add_layer


class Parameters:
    """``P.Pooling.MAX`` and the other constants of each layer's message."""

    def __getattr__(self, type_name: str) -> Any:
        if (message := getattr(schema, f"{type_name}Parameter", None)) is None:
            hint = did_you_mean(type_name, param_name_dict())
            raise UnknownAttributeError(f"There is no {type_name}Parameter.{hint}")
        return message


layers = Layers()
params = Parameters()


def to_proto(*tops: Top | Function) -> schema.Message:
    """Return the NetParameter that computes the tops, with names such as ``Convolution1``."""
    return _write_net(tops, {})


@functools.cache
def param_name_dict() -> dict[str, str]:
    """Return the stem of each type's field in LayerParameter: ``inner_product``, and so on."""
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in schema.LayerParameter.DESCRIPTOR.fields
        if field.name.endswith("_param")
    }


def _write_net(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> schema.Message:
    net, counts = schema.NetParameter(), Counter[str]()
    written: dict[Function, schema.Message] = {}

    def name_of(part: Top | Function, type_name: str) -> str:
        if part not in names:
            counts[type_name] += 1
            names[part] = f"{type_name}{counts[type_name]}"
        return names[part]

    for function in _in_running_order(ends):
        kind = function.type_name
        bottoms = [written[x.fn].top[x.n] for x in function.inputs]
        tops = bottoms if function.in_place else [name_of(top, kind) for top in function.tops]
        name = name_of(function.tops[0] if function.tops else function, kind)
        written[function] = net.layer.add(name=name, type=kind, bottom=bottoms, top=tops)
        try:
            _apply_settings(written[function], function.params)
        except SpecError as error:
            raise SpecError(f"layer {name!r}: {error}") from None
    return net


def _in_running_order(ends: Iterable[Top | Function]) -> list[Function]:
    """Go depth first, but without recursion: a ResNet can be deeper than Python's stack."""
    ordered: dict[Function, None] = {}
    for end in ends:
        if not isinstance(end, Top | Function):
            raise SpecError(f"{end!r} is not a top. Give each top of a layer its own name.")
        path = [end.fn if isinstance(end, Top) else end]
        while path:
            if waiting := next((x.fn for x in path[-1].inputs if x.fn not in ordered), None):
                path.append(waiting)
            else:
                ordered[path.pop()] = None
    return list(ordered)


def _apply_settings(layer: schema.Message, settings: Mapping[str, Any]) -> None:
    """A setting goes to the type's own message if that has it, and otherwise to the layer."""
    stem = param_name_dict().get(layer.type) or _BORROWED_PARAMS.get(layer.type)
    own = getattr(layer, f"{stem}_param") if stem else layer
    for name, value in settings.items():
        is_general = name in layer.DESCRIPTOR.fields_by_name or name.endswith("_param")
        is_own = name in own.DESCRIPTOR.fields_by_name
        assign_proto(own if is_own or not is_general else layer, name, value)
