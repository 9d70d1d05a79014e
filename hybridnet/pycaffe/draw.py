"""``caffe.draw``: a picture of a net definition, laid out by Graphviz."""

import os
import shutil
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from hybridnet.errors import HybridnetError
from hybridnet.formats import schema
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.names import one_line
from hybridnet.formats.prototxt import read_definition
from hybridnet.layers.window import given_sizes

if TYPE_CHECKING:
    import pydot

DIRECTIONS = ("LR", "TB", "RL", "BT")

_SOURCE_FORMATS = ("dot", "gv", "raw")
_COLOURS = {"Convolution": "#f6b8a8", "Pooling": "#fbe0a0", "InnerProduct": "#d9c2f0"}
_OTHER_COLOUR = "#bcd9f2"
_BLOB_COLOUR = "#eeeeee"


class DrawingError(HybridnetError, OSError):
    """A picture cannot be made. Scripts catch pydot's OSError."""


def draw_net_to_file(
    caffe_net: schema.Message,
    filename: str | os.PathLike[str],
    rankdir: str = "LR",
    phase: int | None = None,
) -> None:
    """Write the picture in the format that the name ends with, such as .png, .svg or .dot."""
    picture = draw_net(caffe_net, rankdir, Path(filename).suffix[1:].lower(), phase)
    with atomic_write(filename) as file:
        file.write(picture)


def draw_net(
    caffe_net: schema.Message, rankdir: str, ext: str = "png", phase: int | None = None
) -> bytes:
    """Return the picture in any of Graphviz's formats. Only ``dot`` works without Graphviz."""
    if not ext.isalnum():
        raise DrawingError(f"{ext!r} is not a picture format. End the name in .png, .svg or .dot.")
    source = get_pydot_graph(caffe_net, rankdir, phase=phase).to_string().encode()
    if ext in _SOURCE_FORMATS:
        return source
    if (program := shutil.which("dot")) is None:
        raise DrawingError(
            f"Drawing a .{ext} file needs Graphviz, and its program 'dot' is not on the PATH. "
            "Install it (apt install graphviz, brew install graphviz), or write a .dot file."
        )
    import subprocess

    done = subprocess.run([program, f"-T{ext}"], input=source, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise DrawingError(f"Graphviz cannot draw a .{ext} file: {cause}")
    return done.stdout


def get_pydot_graph(
    caffe_net: schema.Message, rankdir: str, label_edges: bool = True, phase: int | None = None
) -> "pydot.Dot":
    """Return the graph of a NetParameter or a prototxt, in one phase or in both.

    Layers that work in place form a chain in front of their blob.
    """
    import pydot

    if rankdir not in DIRECTIONS:
        raise DrawingError(f"rankdir is one of {', '.join(DIRECTIONS)}, not {rankdir!r}.")
    net = read_definition(caffe_net).net
    layers = [layer for layer in net.layer if phase is None or _may_run_in(layer, phase)]
    graph = pydot.Dot("net", rankdir=rankdir, label=_quoted(one_line(net.name)), labelloc="t")
    graph.set_node_defaults(style="filled", fontname="Helvetica")

    # Nodes go by number, so that a name is only ever the text of a label.
    names = dict.fromkeys(name for layer in layers for name in (*layer.bottom, *layer.top))
    blobs = {name: f"blob{index}" for index, name in enumerate(names)}
    for name, node in blobs.items():
        graph.add_node(pydot.Node(node, label=_quoted(one_line(name)), fillcolor=_BLOB_COLOUR))

    def connect(source: str, target: str, label: str = "") -> None:
        graph.add_edge(pydot.Edge(source, target, label=_quoted(label if label_edges else "")))

    writers: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)  # With the edge's label.
    for index, layer in enumerate(layers):
        node, colour = f"layer{index}", choose_color_by_layertype(layer.type)
        label = _quoted(get_layer_label(layer, rankdir))
        graph.add_node(pydot.Node(node, label=label, shape="box", fillcolor=colour))
        for name in layer.bottom:
            chain = writers.pop(name, None) if name in layer.top else None
            for source, edge_label in chain or [(blobs[name], "")]:
                connect(source, node, edge_label)
        for name in layer.top:
            writers[name].append((node, get_edge_label(layer)))
    for name, sources in writers.items():
        for source, edge_label in sources:
            connect(source, blobs[name], edge_label)
    return graph


def get_layer_label(layer: schema.Message, rankdir: str) -> str:
    """Return a layer's name, type and window: on one line where layers are stacked vertically."""
    parts, window = [one_line(layer.name), one_line(layer.type)], None
    if layer.HasField("convolution_param"):
        window = layer.convolution_param
    elif layer.type == "Pooling":
        window = layer.pooling_param
        method = window.PoolMethod.Name(window.pool)
        parts[1] += f" ({'global ' * window.global_pooling}{method})"
    if window is not None:
        for name in ("kernel_size", "stride", "pad", "dilation", "group"):
            if sizes := given_sizes(window, name):
                parts.append(f"{name.removesuffix('_size')} {'x'.join(map(str, sizes))}")
    return (", " if rankdir in ("TB", "BT") else "\n").join(parts)


def get_edge_label(layer: schema.Message) -> str:
    """Return the number of outputs of a layer that sets one."""
    counts = (getattr(value, "num_output", 0) for _, value in layer.ListFields())
    return str(max(counts, default=0) or "")


def choose_color_by_layertype(layertype: str) -> str:
    family = "Convolution" if "convolution" in layertype.lower() else layertype
    return _COLOURS.get(family, _OTHER_COLOUR)


def _may_run_in(layer: schema.Message, phase: int) -> bool:
    """Whether there is any level and stage at which the layer is part of the net in that phase."""
    if layer.include:
        return any(rule.phase == phase or not rule.HasField("phase") for rule in layer.include)
    return schema.NetStateRule(phase=phase) not in layer.exclude


def _quoted(text: str) -> str:
    """Graphviz would read backslashes as commands, and ``&...;`` as entities."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    return f'"{text.translate(str.maketrans(escapes))}"'
