"""A benchmark net in PyTorch, at its best: channels last, and for inference BatchNorm folded."""

import itertools
from collections.abc import Callable, Iterable

import torch
from torch.nn import functional

from bench.graph import (
    INPUT,
    LRN_ALPHA,
    LRN_BETA,
    LRN_SIZE,
    NORM_EPSILON,
    OUTPUT,
    Array,
    Graph,
    Node,
)


def placed(tensor: torch.Tensor, device: str, dtype: torch.dtype) -> torch.Tensor:
    layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
    return tensor.to(device, dtype, memory_format=layout)


def as_function(graph: Graph, device: str, dtype: torch.dtype) -> Callable[..., torch.Tensor]:
    weights = {
        node.name: [placed(torch.from_numpy(x), device, dtype) for x in node.folded_params()]
        for node in graph.nodes
        if node.params
    }

    @torch.inference_mode()
    def forward(images: torch.Tensor) -> torch.Tensor:
        values = {INPUT: images}
        for node in graph.nodes[1:]:
            y = _apply(node, [values[name] for name in node.inputs], weights.get(node.name, []))
            values[node.name] = y.relu_() if node.relu else y
        return values[OUTPUT]

    return forward


def as_trainable(graph: Graph) -> tuple[Callable[..., torch.Tensor], list[torch.Tensor]]:
    """Return a function from images to scores before the softmax, and the weights to learn."""

    def tensors(arrays: Iterable[Array]) -> list[torch.Tensor]:
        return [placed(torch.from_numpy(x), "cpu", torch.float32) for x in arrays]

    weights = {node.name: tensors(node.params) for node in graph.nodes}
    norms = {node.name: tensors(node.norm) for node in graph.nodes if node.norm}
    learned = itertools.chain(*weights.values(), *(norm[2:] for norm in norms.values()))
    last_reader = {name: node for node in graph.nodes for name in node.inputs}

    def scores(images: torch.Tensor) -> torch.Tensor:
        values = {INPUT: images}
        for node in graph.nodes[1:-1]:
            y = _apply(node, [values[name] for name in node.inputs], weights[node.name])
            if node.norm:
                y = functional.batch_norm(y, *norms[node.name], training=True, eps=NORM_EPSILON)
            values[node.name] = y.relu_() if node.relu else y
            values = {name: x for name, x in values.items() if last_reader[name] is not node}
        return y.flatten(1)

    return scores, [x.requires_grad_() for x in learned]


def _apply(node: Node, inputs: list[torch.Tensor], weights: list[torch.Tensor]) -> torch.Tensor:
    x = inputs[0]
    match node.kind:
        case "conv":
            return functional.conv2d(
                x, *weights, stride=node.stride, padding=node.pad, groups=node.groups
            )
        case "dense":
            return functional.linear(x.flatten(1), *weights)
        case "max_pool":
            return functional.max_pool2d(x, node.kernel, node.stride, node.pad, ceil_mode=True)
        case "global_pool":
            return x.mean((2, 3), keepdim=True)
        case "lrn":
            return functional.local_response_norm(x, LRN_SIZE, LRN_ALPHA, LRN_BETA)
        case "add":
            return x + inputs[1]
        case "concat":
            return torch.cat(inputs, 1)
        case "softmax":
            return x.softmax(1, torch.float32)
        case _:
            return x
