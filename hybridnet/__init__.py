"""A fast engine for convolutional networks that runs Caffe models unchanged."""

from hybridnet import ops
from hybridnet.blob import Blob
from hybridnet.device import set_device, set_mode_cpu, set_mode_gpu
from hybridnet.errors import (
    DeviceError,
    HybridnetError,
    ImageError,
    ModelError,
    ShapeError,
    UnknownNameError,
)
from hybridnet.features import compute_features
from hybridnet.formats.schema import TEST, TRAIN
from hybridnet.gpu import transfer_stats
from hybridnet.layers import layer_type_list
from hybridnet.layers.fillers import set_random_seed
from hybridnet.net import Net
from hybridnet.tensor import Tensor
from hybridnet.zoo import load

__version__ = "0.1.0"

__all__ = [
    "TEST",
    "TRAIN",
    "Blob",
    "DeviceError",
    "HybridnetError",
    "ImageError",
    "ModelError",
    "Net",
    "ShapeError",
    "Tensor",
    "UnknownNameError",
    "compute_features",
    "layer_type_list",
    "load",
    "ops",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "transfer_stats",
]
