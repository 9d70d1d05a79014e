"""Runs the published models of ../shared/zoo, which cannot be part of this repository."""

import importlib.util
import json
from pathlib import Path

import numpy as np

import hybridnet as hn

ZOO = Path(__file__).resolve().parents[2] / "shared" / "zoo"
CASES = sorted(path.parent.name for path in ZOO.glob("*/case.json"))
TOLERANCE = 1e-4


def seeded():
    spec = importlib.util.spec_from_file_location("seeded", ZOO / "seeded.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def open_case(name, **options):
    """Return the net, its inputs, and the expected blobs."""
    folder = ZOO / name
    case = json.loads((folder / "case.json").read_text())
    arrays = dict(np.load(folder / "expected.npz"))
    net = hn.Net(folder / "deploy.prototxt", hn.TEST, **options)
    if case["weights"] == "file":
        net.copy_from(folder / "weights.caffemodel")
        inputs = {blob: arrays[f"in/{blob}"] for blob in case["inputs"]}
    else:
        seeded().fill(net)
        inputs = seeded().inputs(case["inputs"])
    return net, inputs, {key[4:]: x for key, x in arrays.items() if key.startswith("out/")}


def relative_error(got, expected):
    assert got.shape == expected.shape
    if got.shape[:2] == (1, 1) and got.shape[3:] == (7,):  # Detections: the tolerance is absolute.
        return np.abs(got - expected).max()
    return np.abs(got - expected).max() / np.abs(expected).max()
