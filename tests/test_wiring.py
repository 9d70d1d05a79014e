import json
from pathlib import Path

import numpy as np
import pytest

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.prototxt import read_definition
from hybridnet.wiring import wire

RECORDED = Path(__file__).parents[2] / "shared" / "conformance" / "layers"
CASES = [path for path in sorted(RECORDED.glob("*.npz")) if path.stem != "legacy_v0"]

SOURCE = 'name: "x" top: "x"'


@pytest.fixture
def define(tmp_path):
    """Write a definition with one layer on each line."""

    def define(*layers, header=""):
        path = tmp_path / "net.prototxt"
        path.write_text(header + "".join(f"layer {{ {layer} }}\n" for layer in layers))
        return read_definition(path)

    return define


def connections(layers):
    return [(layer.name, list(layer.bottom), list(layer.top)) for layer in layers]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_layers_and_blobs_are_named_as_in_caffe(define, path):
    with np.load(path) as case:
        meta = json.loads(str(case["meta"]))
        definition = define(header=str(case["prototxt"]))
        phase = schema.Phase.Value(str(case["phase"]))
    layers = wire(definition, phase, meta.get("level", 0), meta.get("stages", ()))
    if "structure" not in meta:  # Recorded from an equivalent net, whose names differ.
        assert len(layers) >= len(definition.net.layer)
        return
    blobs = dict.fromkeys(top for layer in layers for top in layer.top)
    assert [[layer.name, layer.type] for layer in layers] == meta["structure"]["layers"]
    assert list(blobs) == [name for name in meta["structure"]["blobs"] if name != "(automatic)"]


def test_a_split_follows_the_last_layer_to_write_the_blob(define):
    definition = define(
        SOURCE,
        'name: "relu" bottom: "x" top: "x"',
        'name: "sum" bottom: "x" bottom: "x" top: "y"',
    )
    before = definition.net.SerializeToString()
    tops = ["x_relu_0_split_0", "x_relu_0_split_1"]
    assert connections(wire(definition, schema.TEST)) == [
        ("x", [], ["x"]),
        ("relu", ["x"], ["x"]),
        ("x_relu_0_split", ["x"], tops),
        ("sum", tops, ["y"]),
    ]
    assert definition.net.SerializeToString() == before


def test_a_loss_weight_counts_as_a_read_and_moves_to_the_split(define):
    definition = define(f"{SOURCE} loss_weight: 0.25", 'name: "y" bottom: "x" top: "y"')
    source, split, reader = wire(definition, schema.TRAIN)
    assert not source.loss_weight
    assert split.loss_weight == [0.25, 0]
    assert reader.bottom == ["x_x_0_split_1"]


@pytest.mark.parametrize(
    ("rules", "present"),
    [
        ("include { phase: TEST }", True),
        ("include { phase: TRAIN }", False),
        ("exclude { phase: TEST }", False),
        ("include { phase: TRAIN } include { min_level: 2 max_level: 2 }", True),
        ("include { min_level: 3 }", False),
        ("include { max_level: 1 }", False),
        ('include { stage: "file" stage: "call" }', True),
        ('include { stage: "call" stage: "other" }', False),
        ('include { not_stage: "file" }', False),
        ('exclude { not_stage: "other" }', False),
    ],
)
def test_state_rules(define, rules, present):
    header = 'state { phase: TRAIN level: 9 stage: "file" } '
    definition = define(SOURCE, f'name: "y" {rules}', header=header)
    assert len(wire(definition, schema.TEST, level=2, stages=["call"])) == 1 + present


def test_a_layer_keeps_a_phase_of_its_own(define):
    layers = wire(define(SOURCE, 'name: "y" phase: TRAIN'), schema.TEST)
    assert [layer.phase for layer in layers] == [schema.TEST, schema.TRAIN]


def test_twins_are_located_on_their_own_lines(define):
    definition = define(*(f"{SOURCE} include {{ phase: {phase} }}" for phase in ("TRAIN", "TEST")))
    [twin] = wire(definition, schema.TEST)
    assert definition.locate(twin).endswith("net.prototxt:2: layer 'x'")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (['top: "conv1"', 'name: "y" bottom: "conv_1"'], "2: layer 'y'.*Did you mean 'conv1'"),
        (['name: "y" bottom: "x"', SOURCE], "1: layer 'y'.*Layer 'x' does, further down"),
        ([SOURCE + " include { phase: TRAIN }", 'bottom: "x"'], "2: .*leave it out in phase TEST"),
        ([SOURCE, 'name: "y" top: "x"'], "2: layer 'y'.*already produced by layer 'x'"),
        ([SOURCE, 'bottom: "x" top: "y" top: "x"'], "2: .*already produced"),
        (
            [SOURCE, 'name: "tap" bottom: "x" top: "y"', 'name: "relu" bottom: "x" top: "x"'],
            "3: layer 'relu'.*in place on 'x', which layer 'tap' also reads",
        ),
        ([SOURCE + " loss_weight: 1", 'bottom: "x" top: "x"'], "2: .*in place.*a loss weight"),
        ([SOURCE + " loss_weight: [1, 1]"], "1: .*2 'loss_weight' for 1 'top'"),
        ([SOURCE + " propagate_down: true"], "1: .*1 'propagate_down' for 0 'bottom'"),
        ([SOURCE + " include { } exclude { }"], "1: .*both include and exclude"),
        ([SOURCE + " include { phase: TRAIN }"], "1: .*every other in phase TEST"),
        ([SOURCE, 'bottom: ["x", "x"] top: "x_x_0_split_1"'], "1: .*another blob has that name"),
    ],
)
def test_bad_wiring_is_reported_with_its_line_and_cause(define, layers, message):
    with pytest.raises(ModelError, match=f"net.prototxt:{message}"):
        wire(define(*layers), schema.TEST)
