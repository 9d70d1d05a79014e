"""Nets of one layer."""

import numpy as np

import hybridnet as hn
from tests.net.definitions import definition


def single(kind, *bottoms, text="", tops=1, phase=hn.TRAIN, device="cpu"):
    """A bottom is an array, or a shape to fill at random. Its blobs are x0... and y0..."""
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(x) if isinstance(x, tuple) else np.array(x) for x in bottoms]
    inputs, ends = "", [f'top: "y{i}"' for i in range(tops)]
    for i, array in enumerate(arrays):
        dims = " ".join(f"dim: {n}" for n in array.shape)
        inputs += f'input: "x{i}" input_shape {{ {dims} }}\n'
        ends.append(f'bottom: "x{i}"')
    layer = f'layer {{ name: "it" type: "{kind}" {" ".join(ends)} {text} }}'
    net = hn.Net(definition(f"force_backward: true\n{inputs}{layer}"), phase, device=device)
    for i, array in enumerate(arrays):
        net.blobs[f"x{i}"].data[...] = array
    return net


def forward(kind, *bottoms, **options):
    return single(kind, *bottoms, **options).forward()["y0"]
