"""A small training problem with every kind of state: data order, noise, statistics and memory."""

from pathlib import Path

import numpy as np

import hybridnet as hn

NET = """
name: "small"
layer { name: "data" type: "MemoryData" top: "data" top: "label"
        memory_data_param { batch_size: 4 channels: 2 height: 5 width: 5 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv"
        dropout_param { dropout_ratio: 0.1 } }
layer { name: "step" type: "Reshape" bottom: "conv" top: "step"
        reshape_param { shape { dim: [1, 4, -1] } } }
layer { name: "cont" type: "DummyData" top: "cont"
        dummy_data_param { shape { dim: [1, 4] } data_filler { value: 0.1 } } }
layer { name: "lstm" type: "LSTM" bottom: "step" bottom: "cont" top: "lstm"
        recurrent_param { num_output: 6 weight_filler { type: "xavier" } } }
layer { name: "fc" type: "InnerProduct" bottom: "lstm" top: "fc"
        inner_product_param { num_output: 3 axis: 2 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
        softmax_param { axis: 2 } }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
        accuracy_param { axis: 2 } include { phase: TEST } }
"""
SETTINGS = {"net": '"net.prototxt"', "base_lr": 0.05, "lr_policy": '"fixed"', "random_seed": 1}
LABELS = np.arange(28) % 3
IMAGES = np.random.default_rng(0).standard_normal((28, 2, 5, 5)) + LABELS[:, None, None, None]


def write(**changes):
    """A setting of None is left out."""
    Path("net.prototxt").write_text(NET)
    lines = (f"{name}: {x}\n" for name, x in (SETTINGS | changes).items() if x is not None)
    Path("solver.prototxt").write_text("".join(lines))
    return "solver.prototxt"


def solver(device=None, **changes):
    made = hn.get_solver(write(**changes), device=device)
    for net in (made.net, *made.test_nets):
        net.set_input_arrays(IMAGES, LABELS)
    return made


def weights_of(made):
    return np.concatenate([x.get().ravel() for blobs in made.net.params.values() for x in blobs])
