import gzip
import random
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hybridnet.errors import ModelError
from hybridnet.formats import caffemodel, schema
from hybridnet.formats.caffemodel import blob_from_proto, read_blob, read_weights, write_weights

RECORDED = Path(__file__).parents[3] / "shared" / "conformance" / "files"

VALUES = np.array([[1, -2, 0.5], [4, 0, 6]], np.float32)
FLAT = VALUES.ravel().tolist()
BLOB = {"shape": {"dim": [2, 3]}, "data": FLAT}


def net_bytes(**fields):
    return schema.NetParameter(**fields).SerializeToString()


def blob_bytes(**fields):
    return schema.BlobProto(**fields).SerializeToString()


def field(tag, content):
    """A short length-delimited field, for bytes that our own schema would never write."""
    return tag + bytes([len(content)]) + content


def net_with_blob(blob, extra=b""):
    return field(b"\xa2\x06", field(b"\x0a", b"fc") + extra + field(b"\x3a", blob))


SHAPE = blob_bytes(shape=BLOB["shape"])
GOOD = net_bytes(name="tiny", layer=[{"name": "fc", "blobs": [BLOB]}])
SOLVER_STATE = schema.SolverState(iter=500, learned_net="net_iter_500.caffemodel", history=[BLOB])


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "net.caffemodel"
        path.write_bytes(content)
        return path

    return save


STORAGES = {
    "current": net_bytes(layer=[{"name": "relu"}, {"name": "fc", "blobs": [BLOB]}]),
    "v1": net_bytes(layers=[{"name": "relu"}, {"name": "fc", "blobs": [BLOB]}]),
    "v0": net_bytes(layers=[{"layer": {"name": "fc", "blobs": [BLOB]}}]),
    "double": net_with_blob(SHAPE + blob_bytes(double_data=FLAT)),
    "with diff": net_with_blob(blob_bytes(**BLOB, diff=[9] * 6)),
    "two runs": net_with_blob(SHAPE + blob_bytes(data=FLAT[:2]) + blob_bytes(data=FLAT[2:])),
    "unpacked": net_with_blob(SHAPE + b"".join(struct.pack("<Bf", 0x2D, x) for x in FLAT)),
    "unpacked double": net_with_blob(SHAPE + b"".join(struct.pack("<Bd", 0x41, x) for x in FLAT)),
    "raw double": net_with_blob(SHAPE + b"\x50\x00" + field(b"\x62", struct.pack("<6d", *FLAT))),
    "raw float": net_with_blob(SHAPE + b"\x50\x01" + field(b"\x62", struct.pack("<6f", *FLAT))),
    "raw half": net_with_blob(SHAPE + b"\x50\x02" + field(b"\x62", struct.pack("<6e", *FLAT))),
    # Field 143 is input_param here, which these bytes would not parse as.
    "fork field": net_with_blob(blob_bytes(**BLOB), extra=field(b"\xfa\x08", b"\x0a\x7f")),
}


@pytest.mark.parametrize("storage", STORAGES)
def test_every_way_of_storing_weights_reads_the_same(save, storage):
    [layer] = read_weights(save(STORAGES[storage]))
    [blob] = layer.blobs
    assert layer.name == "fc"
    assert_array_equal(blob.values, VALUES, strict=True)


def test_only_an_old_blob_fits_with_leading_ones_dropped():
    old = blob_from_proto(schema.BlobProto(num=1, channels=1, height=2, width=3, data=FLAT))
    new = blob_from_proto(schema.BlobProto(shape={"dim": [1, 1, 2, 3]}, data=FLAT))
    shapes = [(1, 1, 2, 3), (2, 3), (1, 2, 3), (3, 2), (6,), (2, 3, 1, 1), (1, 1, 1, 2, 3)]
    assert [shape for shape in shapes if old.fits(shape)] == shapes[:3]
    assert [shape for shape in shapes if new.fits(shape)] == shapes[:1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html><body>Quota exceeded</body></html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
        (GOOD[:-5], "cut short"),
        (GOOD[:9] + bytes(len(GOOD) - 9), "cut short"),
        (b'\nname: "tiny"\nlayer { name: "fc" }\n', "swapped"),
        (b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
        (gzip.compress(GOOD, mtime=0), "archive"),
        (SOLVER_STATE.SerializeToString(), "solver state"),
        (b"404: Not Found", "not a Caffe weights file"),
        (net_bytes(name="tiny", layer=[{"name": "relu"}]), "no weights"),
        (net_with_blob(SHAPE + blob_bytes(data=FLAT[:5])), "layer 'fc'.* needs 6 values but has 5"),
        (net_with_blob(SHAPE), "needs 6 values but has 0"),
        (net_with_blob(blob_bytes(shape={"dim": [-2, -3]}, data=FLAT)), "impossible shape"),
        (net_with_blob(blob_bytes(shape={"dim": [0, 2**62]})), "impossible shape"),
        (net_with_blob(SHAPE + b"\x50\x03" + field(b"\x62", bytes(24))), "raw_data_type 3"),
    ],
)
def test_an_unusable_file_is_named_with_its_cause(save, content, cause):
    with pytest.raises(ModelError, match=f"net.caffemodel: .*{cause}"):
        read_weights(save(content))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_damaged_bytes_raise_no_error_but_ours(save):
    rng = random.Random(0)
    refused = 0
    for _ in range(1000):
        content = bytearray(rng.choice(list(STORAGES.values())))
        for _ in range(2):
            content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            read_weights(save(content))
        except ModelError:
            refused += 1
    assert refused > 300


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_weights(tmp_path / "absent.caffemodel")


def test_a_mean_file_is_read_in_its_shape(save):
    mean = read_blob(save(blob_bytes(num=1, channels=1, height=2, width=3, data=FLAT)))
    assert_array_equal(mean, VALUES[None, None], strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (blob_bytes(**BLOB)[:9], "cut short"), (GOOD, "not a .binaryproto")],
)
def test_an_unusable_mean_file_is_named_with_its_cause(save, content, cause):
    with pytest.raises(ModelError, match=cause):
        read_blob(save(content))


def test_written_weights_are_what_the_full_schema_expects(tmp_path):
    layer = schema.LayerParameter(name="fc", type="InnerProduct", blobs=[{"data": [7]}])
    arrays = [VALUES.T, np.array(2.0), np.arange(5000.0), np.zeros((0, 3))]
    path = tmp_path / "net.caffemodel"
    write_weights(path, "tiny", [(schema.LayerParameter(name="relu"), []), (layer, arrays)])

    blobs = [{"shape": {"dim": a.shape}, "data": a.ravel().tolist()} for a in arrays]
    assert schema.NetParameter.FromString(path.read_bytes()) == schema.NetParameter(
        name="tiny",
        layer=[{"name": "relu"}, {"name": "fc", "type": "InnerProduct", "blobs": blobs}],
    )
    for blob, array in zip(read_weights(path)[0].blobs, arrays, strict=True):
        assert_array_equal(blob.values, array.astype(np.float32), strict=True)


def test_a_net_too_large_for_the_format_leaves_the_old_file(save, monkeypatch):
    path = save(GOOD)
    monkeypatch.setattr(caffemodel, "MODEL_BYTES", 1000)
    with pytest.raises(ModelError, match="2 GiB"):
        write_weights(path, "", [(schema.LayerParameter(), [np.ones(300)])])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [GOOD]


def test_writing_copies_no_array_and_reading_keeps_only_arrays(tmp_path):
    array = np.ones(1_000_000, np.float32)
    tracemalloc.start()
    try:
        write_weights(tmp_path / "big", "", [(schema.LayerParameter(), [array])])
        _, writing_peak = tracemalloc.get_traced_memory()
        [layer] = read_weights(tmp_path / "big")
        kept, reading_peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_array_equal(layer.blobs[0].values, array)
    assert writing_peak < 0.1 * array.nbytes
    assert reading_peak < 2.1 * array.nbytes
    assert kept < 1.1 * array.nbytes


@pytest.mark.skipif(not RECORDED.exists(), reason="needs the files recorded from Caffe")
def test_a_file_from_caffe_survives_reading_and_writing(tmp_path):
    source = RECORDED / "model.caffemodel"
    net = schema.NetParameter.FromString(source.read_bytes())
    arrays = {layer.name: [blob.values for blob in layer.blobs] for layer in read_weights(source)}
    write_weights(tmp_path / "copy", net.name, [(x, arrays.get(x.name, [])) for x in net.layer])
    assert schema.NetParameter.FromString((tmp_path / "copy").read_bytes()) == net
