"""Caffe's ``debug_info``: how large each layer's values and gradients are.

It is logged once the passes are over, so a blob that layers change in place appears once, with its
last value.
"""

from collections.abc import Sequence

import numpy as np

from hybridnet.glog import log
from hybridnet.layers import Layer
from hybridnet.net.flow import find_flows
from hybridnet.net.structure import Structure
from hybridnet.tensor import Tensor


def log_forward(structure: Structure, layers: Sequence[Layer]) -> None:
    last_writer = {name: layer for layer in layers for name in layer.top_names}
    for layer in layers:
        lead = f"[Forward] Layer {layer.name}"
        for name in layer.top_names:
            if last_writer[name] is layer:
                _log_size(f"{lead}, top blob {name} data", structure.blobs[name])
        for index, blob in enumerate(layer.blobs):
            _log_size(f"{lead}, param blob {index} data", blob)


def log_backward(structure: Structure, layers: Sequence[Layer]) -> None:
    every_flow = find_flows(structure)
    flows = {layer: every_flow[layer] for layer in layers if layer in every_flow}
    first_reader = {name: layer for layer in reversed(flows) for name in layer.bottom_names}
    for layer, flow in reversed(flows.items()):
        lead = f"[Backward] Layer {layer.name}"
        for name, has_gradient in zip(layer.bottom_names, flow.bottoms, strict=True):
            if has_gradient and first_reader[name] is layer:
                _log_size(f"{lead}, bottom blob {name} diff", structure.blobs[name].gradient)
        for index, blob in enumerate(layer.blobs):
            if flow.weights[index]:
                _log_size(f"{lead}, param blob {index} diff", blob.gradient)
    weights = {x.storage: x for layer in structure.layers for x in layer.blobs}.values()
    groups = list(weights), [blob.gradient for blob in weights]
    l1 = [sum(_power_sum(x, 1) for x in group) for group in groups]
    l2 = [sum(_power_sum(x, 2) for x in group) ** 0.5 for group in groups]
    log(
        f"    [Backward] All net params (data, diff): L1 norm = ({l1[0]:g}, {l1[1]:g}); "
        f"L2 norm = ({l2[0]:g}, {l2[1]:g})"
    )


def _log_size(what: str, tensor: Tensor) -> None:
    log(f"    {what}: {_power_sum(tensor, 1) / max(tensor.size, 1):g}")


def _power_sum(tensor: Tensor, power: int) -> float:
    return float(np.sum(np.abs(tensor.read(), dtype=np.float64) ** power))
