"""Caffe's layers and ONNX's operators, written over ops. None of them knows a device."""

from hybridnet.layers import (  # noqa: F401 (they register)
    activation,
    arithmetic,
    convolution,
    layout,
    normalisation,
    pooling,
    sources,
    statistics,
)
from hybridnet.layers.base import ArrayLayer, GraphLayer, HostLayer, Layer
from hybridnet.layers.registry import create_layer, layer_type_list, register_layer
from hybridnet.layers.sources import Source

__all__ = [
    "ArrayLayer",
    "GraphLayer",
    "HostLayer",
    "Layer",
    "Source",
    "create_layer",
    "layer_type_list",
    "register_layer",
]
