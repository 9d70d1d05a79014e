"""Caffe's layers, one module for each family, written over ops. None of them knows a device."""

from hybridnet.layers import (  # noqa: F401 (they register)
    activation,
    arithmetic,
    convolution,
    detection,
    layout,
    normalisation,
    pooling,
    scoring,
    sources,
)
from hybridnet.layers.base import GraphLayer, HostLayer, Layer, create_layer, layer_type_list
from hybridnet.layers.sources import Source

__all__ = ["GraphLayer", "HostLayer", "Layer", "Source", "create_layer", "layer_type_list"]
