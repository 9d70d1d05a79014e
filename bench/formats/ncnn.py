"""Write a graph as ncnn's param and bin, with the fusions that ncnnoptimize would make."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bench.graph import LRN_ALPHA, LRN_BETA, LRN_SIZE, Graph, Node

MAGIC = 7767517
FLOAT32_TAG = bytes(4)  # Precedes a weight array; a bias has no tag.


def write(graph: Graph, folder: Path, batch: int) -> tuple[Path, Path]:
    """The files hold no batch size."""
    param, weights = folder / f"{graph.name}.param", folder / f"{graph.name}.bin"
    param.write_text(_describe(graph))
    with weights.open("wb") as file:
        for weight, bias in (node.folded_params() for node in graph.nodes if node.params):
            file.writelines([FLOAT32_TAG, weight.data, bias.data])
    return param, weights


def _describe(graph: Graph) -> str:
    lines: list[str] = []
    blobs: list[str] = []

    def emit(kind: str, inputs: Sequence[str], outputs: Sequence[str], settings: str = "") -> None:
        wiring = f"{len(inputs)} {len(outputs)} {' '.join([*inputs, *outputs])}"
        lines.append(f"{kind} {outputs[0]} {wiring} {settings}")
        blobs.extend(outputs)

    # ncnn allows one reader per blob, so a Split hands each reader a name of its own.
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    unread: dict[str, list[str]] = {}
    for node in graph.nodes:
        inputs = [unread[name].pop() for name in node.inputs]
        kind, settings = _type_and_settings(node)
        if node.relu and not node.params:  # Only layers with weights can fuse an activation.
            emit(kind, inputs, [f"{node.name}/linear"], settings)
            emit("ReLU", [f"{node.name}/linear"], [node.name])
        else:
            emit(kind, inputs, [node.name], settings)
        unread[node.name] = [node.name]
        if readers[node.name] > 1:
            unread[node.name] = [f"{node.name}/{i}" for i in range(readers[node.name])]
            emit("Split", [node.name], unread[node.name])
    return "\n".join([str(MAGIC), f"{len(lines)} {len(blobs)}", *lines, ""])


def _type_and_settings(node: Node) -> tuple[str, str]:
    """ncnn numbers its settings; the comments name them in order."""
    channels, height, width = node.shape
    # After global pooling a 1x1 convolution is a dense layer, and ncnn wants it written as one.
    on_one_pixel = node.kind == "conv" and height == width == node.kernel == node.groups == 1
    match "dense" if on_one_pixel else node.kind:
        case "input":
            return "Input", f"0={width} 1={height} 2={channels}"
        case "dense":  # Outputs, has bias, weight count, activation.
            return "InnerProduct", f"0={channels} 1=1 2={node.params[0].size} 9={node.relu:d}"
        case "conv":  # Outputs, kernel, stride, pad, has bias, weight count, activation, groups.
            window = f"1={node.kernel} 3={node.stride} 4={node.pad}"
            settings = f"0={channels} {window} 5=1 6={node.params[0].size} 9={node.relu:d}"
            if node.groups > 1:
                return "ConvolutionDepthWise", f"{settings} 7={node.groups}"
            return "Convolution", settings
        case "max_pool":  # Maximum, kernel, stride, pad.
            return "Pooling", f"0=0 1={node.kernel} 2={node.stride} 3={node.pad}"
        case "global_pool":  # Average, global.
            return "Pooling", "0=1 4=1"
        case "lrn":
            return "LRN", f"1={LRN_SIZE} 2={LRN_ALPHA:e} 3={LRN_BETA:e}"
        case "add":  # Sum.
            return "Eltwise", "0=1"
        case "concat":
            return "Concat", ""
        case "dropout":
            return "Noop", ""
        case "softmax":  # Axis, and a flag that marks the file as of the current format.
            return "Softmax", "0=0 1=1"
