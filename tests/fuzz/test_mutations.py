"""A share of the mutation run, on the ordinary build. `make fuzz` is the whole."""

import sys
from collections import Counter

import pytest

import hybridnet as hn
from tests.fuzz.inputs import Inputs
from tests.fuzz.supervisor import FORMATS, format_of, results
from tests.onnx.test_import_nodes import SUPPORTED


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
def test_mutated_files_run_or_are_refused(tmp_path):
    found = list(results(0, range(1000), tmp_path))
    assert not [f"{x.number}: {x.report}" for x in found if x.outcome == "failed"]
    tally = Counter((format_of(x.number), x.outcome) for x in found)
    assert tally.total() == 1000
    assert all(min(tally[kind, "ran"], tally[kind, "refused"]) > 50 for kind in FORMATS)


def test_the_seeds_have_every_layer_and_operator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = Inputs()
    layers = {layer.type for seed in inputs.caffe_seeds for layer in seed.model.layer}
    assert {x for x in hn.layer_type_list() if not x.startswith("onnx.")} <= layers
    assert {x.op_type for seed in inputs.onnx_seeds for x in seed.model.graph.node} >= SUPPORTED
