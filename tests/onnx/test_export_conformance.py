"""Every recorded net, exported: those of the TRAIN phase too, since most layers are there."""

import re
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from tests.conformance import check
from tests.onnx.exported import File, assert_close, resampled

ROOT = Path(__file__).resolve().parents[2]
PATHS = [
    path
    for kind in ("layers", "files")
    for path in sorted((ROOT / "tests" / "conformance" / kind).glob("*.npz"))
    if "solver" not in np.load(path)
]


def listed_refusals():
    """The cases that the manual's table of refusals names."""
    section = (ROOT / "docs" / "onnx.md").read_text().split("### Refusals")[1].split("\n#")[0]
    cells = [row.split("|")[-2] for row in section.splitlines() if row.startswith("|")]
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def open_case(path, folder):
    case = dict(np.load(path))
    (folder / "net.prototxt").write_text(str(case["prototxt"]))
    net = check.open_net(hn, case, str(folder / "net.prototxt"))
    check.set_params(net, case)
    expected = check.section(case, "batch/0") | check.section(case, "out")
    inputs = expected | check.section(case, "in")
    inputs = {name: inputs[name] for name in net.feeds}
    check.set_inputs(net, inputs)
    return net, inputs, expected


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_case_matches_caffe_or_is_a_listed_refusal(path, tmp_path, monkeypatch):
    monkeypatch.chdir(path.parent)
    net, inputs, expected = open_case(path, tmp_path)
    if path.stem in listed_refusals():
        with pytest.raises(hn.ModelError, match="cannot express"):
            hn.export_onnx(net, tmp_path / "model.onnx")
        return
    file = File(net, tmp_path, [x for x in expected if x not in net.feeds] or None)
    for blob, got in file.run(inputs).items():
        assert_close(got, expected[blob], blob)
    for shapes in file.report.trials[1:]:
        file.assert_matches_net(resampled(inputs, shapes))


def test_the_listed_refusals_are_cases_and_none_is_of_a_common_layer():
    assert set() < listed_refusals() <= {path.stem for path in PATHS}
    assert not [x for x in listed_refusals() if re.match("(de)?conv|pool|lrn|eltwise", x)]
