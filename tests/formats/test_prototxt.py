import gzip
import random
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.prototxt import read_definition

ZOO = Path(__file__).parents[3] / "shared" / "zoo"

NET = """\
name: "tiny"
input: "data"
input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
# layer { name: "pool" }
layer {
  name: "conv"
  type: "Convolution"
  bottom: "data"
  top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 }
}
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: MAX kernel_size: 2 ceil_mode: false }
}
"""
WEIGHTS = schema.NetParameter(layer=[{"name": "conv", "blobs": [{"data": [1]}]}])


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("net.prototxt").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_definition("net.prototxt")

    return read


def test_layers_are_located_by_line(read):
    definition = read(NET)
    assert [definition.locate(layer) for layer in definition.net.layer] == [
        "net.prototxt: layer 'input'",
        "net.prototxt:6: layer 'conv'",
        "net.prototxt:12: layer 'pool'",
    ]
    assert definition.locate(schema.LayerParameter(name="new")) == "net.prototxt: layer 'new'"


def test_v1_layers_are_located_too(read):
    definition = read('layers { name: "a" type: DATA }\n\nlayers { name: "b" type: RELU }')
    assert definition.locate(definition.net.layer[1]) == "net.prototxt:3: layer 'b'"


@pytest.mark.parametrize(
    "content",
    [
        NET.encode("utf-8-sig"),
        NET.replace("\n", "\r\n"),
        NET.replace("\n", "\r"),
        NET.replace("# ", "# 池化 ").encode("gbk"),
        NET.replace("# ", "# café ").encode("cp1252"),
        NET.rstrip(),
    ],
    ids=["bom", "crlf", "cr", "gbk", "cp1252", "no final newline"],
)
def test_the_way_a_file_was_saved_makes_no_difference(read, content):
    assert read(content) == read(NET)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output", "num_ouput", ":10: .*no field 'num_ouput'. Did you mean 'num_output'"),
        ("convolution_param", "multibox_loss_param", ":10: .*'multibox_loss_param'.*SSD's fork"),
        ("convolution_param", "zzz", ":10: LayerParameter has no field 'zzz'.*fork"),
        ("MAX", "max", ":13: PoolingParameter.PoolMethod has no value max. Did you mean 'MAX'"),
        ("MAX", '"MAX"', ":13: .*without quotes"),
        ("MAX", "L2", ":13: .*Choose from MAX, AVE, STOCHASTIC"),
        ("num_output: 4", "num_output: 4 num_output: 5", ":10: .*'num_output' is given twice"),
        ("num_output: 4", "num_output: -4", ":10: .*-4"),
        ("num_output: 4", "num_output: 4,5", ":10: .*Write 0.5, not 0,5"),
        ("# layer", "// layer", ":4: .*Comments start with '#'"),
        ('"tiny"', r'"C:\Users"', ":1: .*forward slashes"),
        ('"Convolution"', "CONVOLUTION", ":7: .*quotes"),
        ("3 }\n}", "3 }\n", ":12: .*'}' is missing above"),
        ('"conv"\n  type', '"conv" }\n  type', ":7: .*'}' too many"),
        ("convolution_param {", "clip_param { min: 0 } #", ":6: layer 'conv': clip_param.max"),
    ],
)
def test_a_slip_is_reported_with_its_line_and_cause(read, old, new, message):
    with pytest.raises(ModelError, match=f"^net.prototxt{message}"):
        read(NET.replace(old, new))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (" \r\n", "empty"),
        ("\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        ('net: "train.prototxt"\nbase_lr: 0.1', "solver file"),
        ('type: "Adam"\nbase_lr: 0.1', "solver file"),
        ('name: "tiny"\n', "no layers"),
        (WEIGHTS.SerializeToString(), "swapped"),
        (gzip.compress(NET.encode(), mtime=0), "archive"),
        (NET.encode("utf-16"), "not UTF-8"),
    ],
)
def test_another_kind_of_file_is_named_for_what_it_is(read, content, cause):
    with pytest.raises(ModelError, match=f"^net.prototxt.*{cause}"):
        read(content)


def test_text_cut_anywhere_in_a_layer_is_called_cut_short(read):
    for end in range(NET.rindex("layer {") + len("layer {"), NET.rindex("}")):
        with pytest.raises(ModelError, match="cut short"):
            read(NET[:end])


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_damaged_text_raises_no_error_but_ours(read):
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        content = bytearray(NET.encode())
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.choice(b"{}[]<>\"'\\:#-.9x \n\xff")
        try:
            read(bytes(content))
        except ModelError:
            refused += 1
    assert refused > 400


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_definition(tmp_path / "absent.prototxt")


def test_a_message_is_copied_before_it_is_upgraded():
    net = text_format.Parse(NET, schema.NetParameter())
    definition = read_definition(net)
    assert (len(net.layer), len(definition.net.layer), definition.path) == (2, 3, None)
    assert definition.locate(net.layer[0]) == "net definition: layer 'conv'"


def test_a_message_from_a_fork_with_other_numbers_is_read_by_name(read):
    file = descriptor_pb2.FileDescriptorProto.FromString(schema.DESCRIPTOR.serialized_pb)
    pooling = next(m for m in file.message_type if m.name == "PoolingParameter")
    numbers = {"ceil_mode": 13, "round_mode": 14}
    for field in pooling.field:
        field.number = numbers.get(field.name, field.number)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    fork = message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.NetParameter"))
    assert read_definition(text_format.Parse(NET, fork())).net == read(NET).net


def test_any_other_source_is_refused():
    with pytest.raises(ModelError, match="not SolverParameter"):
        read_definition(schema.SolverParameter())


@pytest.mark.skipif(not ZOO.exists(), reason="needs the model zoo")
def test_every_layer_of_the_zoo_is_located_on_its_own_first_field():
    paths = sorted(ZOO.glob("*/deploy.prototxt"))
    assert paths
    for path in paths:
        definition = read_definition(path)
        lines = path.read_text().split("\n")
        for index, line in definition.lines.items():
            layer = definition.net.layer[index]
            names = [layer.name, layer.type, *layer.bottom, *layer.top]
            assert any(name in lines[line - 1] for name in names), (path, line)
