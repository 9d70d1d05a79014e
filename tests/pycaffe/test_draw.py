import shutil
from xml.etree import ElementTree

import pytest

import caffe
from caffe.draw import draw_net, draw_net_to_file, get_pydot_graph
from caffe.proto import caffe_pb2
from hybridnet.cli import main

NET = """
layers { name: "train" type: DATA top: "x" include { phase: TRAIN } }
layers { name: "test" type: DATA top: "x" exclude { phase: TRAIN } }
layers { name: "conv" type: CONVOLUTION bottom: "x" top: "y"
         convolution_param { num_output: 8 kernel_h: 1 kernel_w: 3 } }
layers { name: "relu" type: RELU bottom: "y" top: "y" }
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    return str(tmp_path / "net.prototxt")


@pytest.mark.parametrize(("phase", "source"), [(caffe.TRAIN, "train"), (caffe.TEST, "test")])
def test_edges_follow_the_data_in_one_phase(model, phase, source):
    graph = get_pydot_graph(model, "TB", phase=phase)
    labels = {node.get_name(): str(node.get("label")).strip('"') for node in graph.get_nodes()}
    conv = "conv, Convolution, kernel 1x3"
    assert {(labels[e.get_source()], labels[e.get_destination()]) for e in graph.get_edges()} == {
        (f"{source}, Data", "x"),
        ("x", conv),
        (conv, "relu, ReLU"),
        ("relu, ReLU", "y"),
    }


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize(
    "name", ['a" URL="b', "<b>c</b>", r"\N \G", "ends\\", "a:b|{c}", "&lt;", "node", "слой"]
)
def test_names_stay_text(name):
    net = caffe_pb2.NetParameter(name=name, layer=[{"name": name, "type": name, "top": [name]}])
    svg = ElementTree.fromstring(draw_net(net, "LR", "svg"))
    assert [text.text for text in svg.iterfind(".//{*}text")] == [name] * 4


def test_only_the_source_is_written_without_graphviz(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    draw_net_to_file(model, tmp_path / "net.dot")
    with pytest.raises(caffe.HybridnetError, match="needs Graphviz"):
        draw_net_to_file(model, tmp_path / "net.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.dot", "net.prototxt"]


def test_the_command_writes_or_prints(model, tmp_path, capsys):
    assert main(["draw", model, str(tmp_path / "net.dot"), "--phase", "test"]) == 0
    assert main(["draw", "--model", model, "--phase", "TEST"]) == 0
    printed = capsys.readouterr().out
    assert printed == (tmp_path / "net.dot").read_text()
    assert "test" in printed
    assert "train" not in printed


def test_the_command_draws_a_hub_model_and_names_a_bad_format(tmp_path, capsys):
    assert main(["draw", "resnet18"]) == 0
    assert "layer4.1.conv2" in capsys.readouterr().out
    assert main(["draw", "resnet18", "-o", str(tmp_path / "picture")]) == 1
    assert "not a picture format" in capsys.readouterr().err
