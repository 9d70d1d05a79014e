"""Each recorded case that reads Caffe's files: weights, snapshots, databases, lists and HDF5."""

from pathlib import Path

import pytest

from tests.conformance.test_layer_cases import problems_with

PATHS = sorted(Path(__file__).with_name("files").glob("*.npz"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_on_the_cpu(path):
    assert not problems_with(path)
