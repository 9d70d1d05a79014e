import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny

from hybridnet.cli import main

MODEL = ["--model=net.prototxt", "--weights=net.caffemodel"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_model(tmp_path)
    tiny.write_photos(Path("in"), 1)
    Path("labels.txt").write_bytes("\ufeffant\r\nbee\r\ncow\r\n\r\n".encode())


@pytest.mark.parametrize("head", [tiny.SOFTMAX, ""])
def test_classify_prints_probabilities_in_falling_order(head, capsys):
    tiny.write_model(Path(), tiny.INPUT + tiny.BODY + head)
    assert main(["classify", "in", *MODEL, "--labels=labels.txt", "--top=2"]) == 0
    powers = np.exp(tiny.expected_blobs(tiny.pictures(1))["score"][0])
    best = sorted(zip(powers / powers.sum(), ["ant", "bee", "cow"], strict=True), reverse=True)
    lines = [f"  {probability:6.1%}  {name}" for probability, name in best[:2]]
    assert capsys.readouterr().out.splitlines() == ["in/000.png", *lines]


def test_info_counts_parameters_without_weights(capsys):
    assert main(["info", "net.prototxt"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].split()[:5] == ["conv", "Convolution", "conv", "4x4x6x6", "112"]
    assert "1,003 parameters" in lines[-1]


def test_time_lists_steps_and_the_whole_pass(capsys):
    assert main(["time", *MODEL, "--iterations=2", "--batch-size=3", "--threads=1"]) == 0
    output = capsys.readouterr().out
    assert "\nconv " in output and "data 3x3x8x8" in output and "Average Forward pass" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["extract", "in", "--model=net.prototxt"], "needs a weights file"),
        (["extract", "fotos", *MODEL], "fotos: No such file"),
        (["extract", "in", *MODEL, "-o", "in"], "in: The output must be a file"),
        (["extract", "in", *MODEL, "--layer=fc7"], "Did you mean 'fc'"),
        (["extract", "in", *MODEL, "--mean=gone.npy"], "gone.npy: No such file"),
        (["extract", "in", "--model=net.prototxt", "--weights=labels.txt"], "labels.txt"),
        (["classify", "in", *MODEL, "--mean=0", "--labels=net.prototxt"], "for 3 classes"),
    ],
)
def test_error_is_one_line_and_a_status(arguments, message, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("hybridnet: error: ") and message in line


def test_runs_as_a_module():
    command = [sys.executable, "-m", "hybridnet", "--help"]
    assert "extract" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_python_layer_is_imported_only_on_request(monkeypatch, capsys):
    monkeypatch.syspath_prepend(".")
    Path("noisy.py").write_text("import caffe; print('imported')\nclass Sink(caffe.Layer): pass")
    layer = 'layer { type: "Python" bottom: "data" python_param { module: "noisy" layer: "Sink" } }'
    Path("net.prototxt").write_text(tiny.INPUT + layer)
    assert main(["info", "net.prototxt"]) == 1
    printed = capsys.readouterr()
    assert "--allow-python-layers" in printed.err and not printed.out
    assert main(["info", "net.prototxt", "--allow-python-layers"]) == 0
    assert "imported" in capsys.readouterr().out
