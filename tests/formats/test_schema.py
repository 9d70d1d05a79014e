import csv
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from hybridnet.formats import schema

FORMATS = Path(schema.__file__).parent
WIRE_SCHEMA = Path(__file__).parents[3] / "shared" / "conformance" / "schema.tsv"
Field = descriptor_pb2.FieldDescriptorProto


def test_the_descriptor_set_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    fresh = tmp_path / "schema.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={fresh}"]
    subprocess.run([*protoc, "caffe.proto", "weights.proto"], cwd=FORMATS, check=True)
    parse = descriptor_pb2.FileDescriptorSet.FromString
    assert parse(fresh.read_bytes()) == parse((FORMATS / "schema.binpb").read_bytes())


@pytest.mark.skipif(not WIRE_SCHEMA.exists(), reason="needs the recorded wire schema")
def test_every_field_agrees_with_caffe():
    compiled = descriptor_pb2.FileDescriptorSet.FromString((FORMATS / "schema.binpb").read_bytes())
    fields = {(m.name, f.name): f for m in compiled.file[0].message_type for f in m.field}
    with WIRE_SCHEMA.open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert len(rows) > 500
    for row in rows:
        if row["label"] == "enum_value":
            enum = schema.DESCRIPTOR.pool.FindEnumTypeByName(f"caffe.{row['message']}")
            assert enum.values_by_name[row["field"]].number == int(row["number"]), row
            continue
        field = fields[row["message"], row["field"]]
        scalar = Field.Type.Name(field.type).removeprefix("TYPE_").lower()
        assert row == row | {
            "number": str(field.number),
            "label": Field.Label.Name(field.label).removeprefix("LABEL_").lower(),
            "type": field.type_name.removeprefix(".caffe.") or scalar,
            "default": field.default_value,
            "packed": str(field.options.packed).lower(),
        }


def test_a_program_can_still_import_its_own_caffe_pb2():
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("caffe.NetParameter")


def test_messages_pickle():
    net = schema.NetParameter(layer=[{"name": "pool", "pooling_param": {"pool": "AVE"}}])
    assert pickle.loads(pickle.dumps(net)) == net
    assert (
        pickle.loads(pickle.dumps(net.layer[0].pooling_param)).pool == schema.PoolingParameter.AVE
    )


def test_an_unknown_name_is_an_attribute_error():
    assert "Datum" in dir(schema)
    assert not hasattr(schema, "Datums")
