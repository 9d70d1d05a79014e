import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet as hn
from hybridnet.cli import main, programs
from hybridnet.cli.arguments import parse
from hybridnet.formats import database, schema
from hybridnet.formats.caffemodel import read_blob
from hybridnet.formats.prototxt import read_definition
from tests.data.data_sets import CLASSIFIER, COUNT, PIXELS, batches, net_of, source

RECORDED = Path(__file__).parents[1] / "conformance" / "files"
TRAINED = ["-model", "net.prototxt", "-weights=net.caffemodel"]


@pytest.fixture(autouse=True)
def model(workspace, monkeypatch):
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    Path("net.prototxt").write_text(source("Data", "", "scale: 0.004") + CLASSIFIER)
    hn.Net("net.prototxt", hn.TEST).save("net.caffemodel")


def logged(capsys):
    lines = capsys.readouterr().err.splitlines()
    return [re.fullmatch(r"I\d{4} [\d:.]{15} +\d+ \S+:\d+\] (.*)", line)[1] for line in lines]


def records(path):
    return {x.place.split("record ")[1]: x.parse() for x in database.Database(Path(path)).scan()}


def converted(*flags):
    assert main(["convert_imageset", *flags, "in/", "list.txt", "new"]) == 0
    return batches(net_of(source("Data", batch=COUNT).replace('"db"', '"new"')), 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        *((flag, True) for flag in ("-gray", "--gray", "--gray=true", "-gray=1", "-nogray -gray")),
        *((flag, False) for flag in ("-gray -nogray", "--nogray", "--gray=False", "-gray=0")),
    ],
)
def test_switches_are_spelt_as_for_gflags(flags, expected):
    words = f"convert_imageset {flags} a -resize_height 3 b --resize_width=4 c -logtostderr -v=2"
    args = parse(words.split())
    assert (args.gray, args.resize_height, args.resize_width) == (expected, 3, 4)
    assert (args.root_folder, args.list, args.database) == ("a", "b", "c")


def test_convert_imageset_writes_what_caffe_wrote():
    Path("list.txt").write_text("".join(f"{index}.png {index}\n" for index in range(COUNT)))
    assert main(["convert_imageset", f"{RECORDED}/images/", "list.txt", "new"]) == 0
    caffes = list(records(RECORDED / "raw_lmdb").items())[:COUNT]  # The photos, and then repeats.
    assert list(records("new").items()) == caffes


@pytest.mark.parametrize("flags", ["", "-encoded", "-encode_type=bmp", "-shuffle -check_size"])
def test_converted_photos_come_back_with_their_labels(flags):
    data, labels = converted(*flags.split())
    assert sorted(labels) == list(range(COUNT))
    np.testing.assert_array_equal(data, PIXELS[labels.astype(int)])


@pytest.mark.parametrize("flags", ["", "-encoded", "-encode_type=jpg"])
def test_convert_imageset_resizes_and_makes_grey(flags):
    data, _ = converted("-gray", "-resize_height=3", "-resize_width=4", *flags.split())
    grey = np.tensordot(PIXELS, [0.114, 0.587, 0.299], (1, 0))
    expected = grey.reshape(COUNT, 1, 3, 2, 4, 2).mean((3, 5))
    np.testing.assert_allclose(data, expected, atol=8 if "jpg" in flags else 1)


def test_convert_imageset_names_and_skips_a_missing_photo(capsys):
    Path("in/photo 2.png").unlink()
    assert main(["convert_imageset", "in", "list.txt", "new"]) == 3
    assert "skipped list.txt:3: in/photo 2.png" in capsys.readouterr().err
    assert [x.label for x in records("new").values()] == [0, 1, 3, 4, 5, 6]


def test_a_database_grows_as_needed(monkeypatch):
    monkeypatch.setattr(database, "_BYTES_PER_COMMIT", 5 << 20)
    with database.create_database(Path("new")) as writer:
        for index in range(12):
            writer.put(f"{index:02}", schema.Datum(data=bytes(2 << 20), label=index))
    assert [x.label for x in records("new").values()] == list(range(12))


def test_compute_image_mean(capsys):
    assert main(["compute_image_mean", "-backend=lmdb", "db", "mean.binaryproto"]) == 0
    np.testing.assert_allclose(read_blob("mean.binaryproto"), PIXELS.mean(0)[None], rtol=1e-6)
    assert logged(capsys)[-1] == f"mean_value channel [2]: {PIXELS[:, 2].mean():g}"


def test_extract_features_stores_each_sample_of_each_blob():
    words = "extract_features net.caffemodel net.prototxt score,label scores,labels 3 lmdb CPU"
    assert main(words.split()) == 0
    scores = records("scores")
    assert list(scores) == [f"{index:010}" for index in range(9)]
    net = hn.Net("net.prototxt", "net.caffemodel", hn.TEST)
    expected = net.run(PIXELS * 0.004, ["score"])["score"][np.arange(9) % COUNT, :, None, None]
    np.testing.assert_allclose(
        list(map(hn.io.datum_to_array, scores.values())), expected, atol=1e-5
    )
    assert [x.float_data[0] for x in records("labels").values()] == [0, 1, 2, 3, 4, 5, 6, 0, 1]


def test_test_logs_each_batch_and_the_means(capsys):
    net = hn.Net("net.prototxt", "net.caffemodel", hn.TEST)
    losses = [float(net.forward()["loss"]) for _ in range(2)]
    assert main(["test", *TRAINED, "-iterations", "2", "-phase=TEST", "-gpu", ""]) == 0
    mean = sum(losses) / 2
    assert logged(capsys) == [
        "Running for 2 iterations.",
        *(f"Batch {index}, loss = {loss:g}" for index, loss in enumerate(losses)),
        f"Loss: {mean:g}",
        f"loss = {mean:g} (* 1 = {mean:g} loss)",
    ]


@pytest.mark.parametrize("unset", [[], ["-weights", ""], ["--weights="]])
def test_caffe_time_logs_both_passes_without_the_database(unset, monkeypatch, capsys):
    Path("net.prototxt").write_text(
        source("Data", "", "crop_size: 4").replace("db", "gone") + CLASSIFIER
    )
    words = ["caffe", "-iterations", "2", "time", "-model=net.prototxt", *unset]
    monkeypatch.setattr(sys, "argv", words)
    assert programs.caffe() == 0
    times = dict(
        re.findall(r"^(Average .*|Total Time): (.*) ms\.$", "\n".join(logged(capsys)), re.M)
    )
    forward, backward = (float(times[f"Average {way} pass"]) for way in ("Forward", "Backward"))
    assert float(times["Average Forward-Backward"]) == pytest.approx(forward + backward, abs=0.002)
    assert backward > 0 and "Total Time" in times


def test_a_tool_goes_by_the_name_of_its_program(monkeypatch):
    Path("old.prototxt").write_text(
        'input: "x" input_dim: [1, 2, 3, 4] layers { name: "r" type: RELU bottom: "x" top: "x" }'
    )
    words = ["build/tools/upgrade_net_proto_text.bin", "old.prototxt", "new.prototxt"]
    monkeypatch.setattr(sys, "argv", words)
    assert programs.tool() == 0
    assert 'type: "ReLU"' in Path("new.prototxt").read_text()
    assert read_definition("new.prototxt").net == read_definition("old.prototxt").net


def test_upgrade_net_proto_binary_keeps_the_weights():
    assert main(["upgrade_net_proto_binary", str(RECORDED / "v1.caffemodel"), "new"]) == 0
    old, new = (
        schema.NetParameter.FromString(path.read_bytes())
        for path in (RECORDED / "v1.caffemodel", Path("new"))
    )
    assert old.layers and not new.layers
    assert [list(x.blobs) for x in new.layer] == [list(x.blobs) for x in old.layers]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("convert_imageset in/ list.txt db", "db: Already exists"),
        ("convert_imageset in/ list.txt gone/new", "gone/new: No such file"),
        ("convert_imageset -backend leveldb in/ list.txt new", "LevelDB is not supported"),
        ("convert_imageset -resize_height 4 in/ list.txt new", "both"),
        ("convert_imageset -encode_type gif in/ list.txt new", "not 'gif'"),
        ("convert_imageset -check_size in/ list.txt new", "list.txt:7 is (3, 2, 2)"),
        ("convert_imageset elsewhere/ list.txt new", "none of the photos"),
        ("compute_image_mean in new", "in: No such database"),
        ("compute_image_mean list.txt new", "cannot be read as an LMDB"),
        ("extract_features net.caffemodel net.prototxt scores new 1 lmdb", "Did you mean 'score'"),
        ("extract_features net.caffemodel net.prototxt score,label new 1 lmdb", "for each"),
        ("upgrade_net_proto_binary net.prototxt new", "not a binary caffemodel"),
        ("upgrade_net_proto_text net.caffemodel new", "is a weights file"),
    ],
)
def test_a_failure_is_explained_and_leaves_nothing_behind(words, message, capsys):
    Image.new("RGB", (2, 2)).save("in/photo 6.png")
    before = set(Path().iterdir())
    assert main(words.split()) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert set(Path().iterdir()) == before
