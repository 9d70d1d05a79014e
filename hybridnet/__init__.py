"""A fast engine for convolutional networks that runs Caffe models unchanged."""

import importlib
from typing import TYPE_CHECKING

from hybridnet import layers, ops, pycaffe
from hybridnet.blob import Blob
from hybridnet.device import set_device, set_mode_cpu, set_mode_gpu
from hybridnet.errors import (
    DeviceError,
    HybridnetError,
    ImageError,
    ModelError,
    ShapeError,
    TrainingError,
    UnknownNameError,
)
from hybridnet.formats.schema import TEST, TRAIN
from hybridnet.glog import init_log, log
from hybridnet.gpu import transfer_stats
from hybridnet.layers import layer_type_list, register_layer
from hybridnet.layers.fillers import set_random_seed
from hybridnet.layers.python import Layer
from hybridnet.layers.shares import solver_count, solver_rank
from hybridnet.net import Net
from hybridnet.onnx import export_onnx
from hybridnet.pycaffe import classifier, coord_map, detector, draw, io, net_spec, proto
from hybridnet.pycaffe.classifier import Classifier
from hybridnet.pycaffe.detector import Detector
from hybridnet.pycaffe.net_spec import NetSpec, params, to_proto
from hybridnet.pycaffe.timer import Timer
from hybridnet.tensor import Tensor
from hybridnet.zoo import load

if TYPE_CHECKING:
    from hybridnet.features import compute_features
    from hybridnet.finetuning import finetune
    from hybridnet.parallel import ParallelSolver
    from hybridnet.solver import (
        AdaDeltaSolver,
        AdaGradSolver,
        AdamSolver,
        NesterovSolver,
        RMSPropSolver,
        SGDSolver,
        Solver,
        get_solver,
    )
else:
    _LATE_MODULES = {
        "compute_features": "features",
        "finetune": "finetuning",
        "ParallelSolver": "parallel",
        "Solver": "solver",
    }

    def __getattr__(name: str) -> object:
        """Import the larger jobs when they are first named, so that a net starts sooner."""
        if name in _LATE_MODULES.values():
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__getattr__(_LATE_MODULES.get(name, "solver")), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "Classifier",
    "Detector",
    "DeviceError",
    "HybridnetError",
    "ImageError",
    "Layer",
    "ModelError",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "ParallelSolver",
    "RMSPropSolver",
    "SGDSolver",
    "ShapeError",
    "Solver",
    "Tensor",
    "Timer",
    "TrainingError",
    "UnknownNameError",
    "classifier",
    "compute_features",
    "coord_map",
    "detector",
    "draw",
    "export_onnx",
    "finetune",
    "get_solver",
    "init_log",
    "io",
    "layer_type_list",
    "load",
    "log",
    "net_spec",
    "ops",
    "params",
    "proto",
    "register_layer",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "solver_count",
    "solver_rank",
    "to_proto",
    "transfer_stats",
]

pycaffe.publish_modules(__name__)
pycaffe.publish_layer_functions(layers)
