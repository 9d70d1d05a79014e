"""Reading a net definition, and saying where in it a layer is."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf import text_format

from hybridnet.errors import ModelError
from hybridnet.formats import lookalikes, schema
from hybridnet.formats.parse_errors import explain
from hybridnet.formats.text import read_whole
from hybridnet.formats.upgrade import upgrade
from hybridnet.formats.v0 import V0Error
from hybridnet.limits import LAYERS

_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")  # As surrogateescape reads one that is not UTF-8.
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|(#.*)""")


@dataclass(frozen=True)
class Definition:
    """A NetParameter in the current form, and where it came from."""

    net: schema.Message = field(repr=False)
    path: Path | None = None
    # The line of each layer's first field, by index in ``net.layer``.
    lines: dict[int, int] = field(default_factory=dict, repr=False)

    def locate(self, layer: schema.Message) -> str:
        """Return ``deploy.prototxt:41: layer 'conv1'`` for one of the layers, or a wired copy."""
        layers = self.net.layer
        namesakes = [index for index, other in enumerate(layers) if other.name == layer.name]
        index = max(namesakes, key=lambda i: _likeness(layers[i], layer), default=-1)
        return f"{_place(self.path, self.lines.get(index))}: layer {layer.name!r}"


def read_definition(source: str | os.PathLike[str] | schema.Message) -> Definition:
    """Read a prototxt file, or copy a NetParameter, and bring it to the current form."""
    path = None
    lines: list[int] = []
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        net, lines = _parse(_read_text(path), path)
    else:
        net = _copy(source)

    try:
        origins = upgrade(net)
    except V0Error as error:
        raise ModelError(
            f"{_place(path, lines[error.index] if lines else None)}: {error}"
        ) from None
    except ModelError as error:
        raise ModelError(f"{_place(path)}: {error}") from None
    if not net.layer:
        raise ModelError(f"{_place(path)}: there are no layers. Is the file cut short?")
    definition = Definition(net, path, {new: lines[old] for new, old in origins.items() if lines})
    for layer in net.layer:
        if missing := layer.FindInitializationErrors():
            raise ModelError(f"{definition.locate(layer)}: {' and '.join(missing)} must be set.")
    return definition


def read_solver(source: str | os.PathLike[str] | schema.Message) -> schema.Message:
    """Read a solver's prototxt file, or copy a SolverParameter."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path is None and type(source).__name__ != "SolverParameter":
        raise ModelError(f"A solver is a path or a SolverParameter, not {type(source).__name__}.")
    text = _read_text(path) if path else text_format.MessageToString(source)  # type: ignore[arg-type]
    try:
        return text_format.Parse(text, schema.SolverParameter())
    except text_format.ParseError as error:
        raise ModelError(f"{_place(path, error.GetLine())}: {explain(error, text)}") from None


def _copy(net: schema.Message) -> schema.Message:
    if isinstance(net, schema.NetParameter):
        copy = schema.NetParameter()
        copy.CopyFrom(net)
        return copy
    if type(net).__name__ == "NetParameter":
        # From the caller's own caffe_pb2. Forks agree on names but not numbers, so go by text.
        return _parse(text_format.MessageToString(net), None)[0]
    raise ModelError(f"A net definition is a path or a NetParameter, not {type(net).__name__}.")


def _read_text(path: Path) -> str:
    if lookalikes.is_onnx(path):
        raise ModelError(f"{path}: this takes a prototxt. hybridnet.load opens an ONNX model.")
    with path.open("rb") as file:
        lookalikes.refuse_mistaken(file)
        if lookalikes.resembles_weights(head := lookalikes.head_of(file)):
            raise ModelError(
                f"{path}: this is a weights file, not a .prototxt. Are the arguments for the two "
                "swapped?"
            )
        if lookalikes.is_binary(head):
            raise ModelError(f"{path}: this is not UTF-8 text. Pass a .prototxt saved as UTF-8.")
        content = io.BytesIO(read_whole(file))
    text = io.TextIOWrapper(content, "utf-8-sig", "surrogateescape").read()
    if _STRAY_BYTE.search(text):  # As in Caffe, a comment may be in any encoding.
        text = _STRING_OR_COMMENT.sub(lambda match: "" if match[1] else match[0], text)
    if stray := _STRAY_BYTE.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise ModelError(f"{path}:{line}: this line is not UTF-8 text. Save the file as UTF-8.")
    return text


def _parse(text: str, path: Path | None) -> tuple[schema.Message, list[int]]:
    """Return the NetParameter and the line of each of its layers."""
    # Counted first, since a layer takes a hundred times the memory of the shortest text for one.
    if text.count("layer") > LAYERS and _count_layers(text) > LAYERS:
        raise ModelError(f"{_place(path)}: it is over the limit of {LAYERS:,} layers.")
    net = schema.NetParameter()
    current, v1 = net.layer, net.layers
    layer_lines: list[int] = []

    def lines() -> Iterator[str]:
        # Protobuf records no positions, but asks for a line only once it has used up the last.
        for number, line in enumerate(text.split("\n"), start=1):
            yield line
            layer_lines.extend([number] * (len(current) + len(v1) - len(layer_lines)))

    try:
        text_format.ParseLines(lines(), net)  # type: ignore[attr-defined]  # Public, but no stub.
    except text_format.ParseError as error:
        raise ModelError(f"{_place(path, error.GetLine())}: {explain(error, text)}") from None
    return net, layer_lines


def _count_layers(text: str) -> int:
    return sum(1 for _ in re.finditer(r"\blayers?[\s:]*[{<]", text))


def _likeness(a: schema.Message, b: schema.Message) -> int:
    """Tell layers of one name apart, such as TRAIN and TEST twins, by what wiring leaves alone."""
    return sum(getattr(a, f) == getattr(b, f) for f in ("type", "top", "include", "exclude"))


def _place(path: Path | None, line: int | None = None) -> str:
    if path is None:
        return "net definition"
    return f"{path}:{line}" if line else str(path)
