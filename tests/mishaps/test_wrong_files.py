"""A file that is not what was meant is named for what it is, wherever it is passed."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.cli import main
from tests.data.data_sets import net_of, source
from tests.jobs import tiny_models as tiny

DOWNLOADS = {
    "empty": b"",
    "HTML page": b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
}
SOLVER = 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 1'
USERS_OF_FILES = {
    "net.prototxt": lambda path: hn.load(path, "net.caffemodel"),
    "net.caffemodel": lambda path: hn.load("net.prototxt", path),
    "net.caffemodel.h5": lambda path: hn.Net("net.prototxt").load_hdf5(path),
    "net.onnx": hn.load,
    "solver.prototxt": hn.get_solver,
    "net.solverstate": lambda path: hn.get_solver("solver.prototxt").restore(path),
    "calibration.json": lambda path: hn.Net("net.prototxt", calibration=path),
    "mean.npy": lambda path: net_of(source("Data", "", f'mean_file: "{path}"')).forward(),
    "mean.binaryproto": lambda path: net_of(source("Data", "", f'mean_file: "{path}"')).forward(),
    "db/data.mdb": lambda _: net_of(source("Data")).forward(),
    "a.h5": lambda _: net_of(source("HDF5Data")).forward(),
    "h5.txt": lambda _: net_of(source("HDF5Data")).forward(),
    "list.txt": lambda _: net_of(source("ImageData")).forward(),
    "photo.jpg": hn.io.load_image,
}
COMMANDS = [
    "extract in --model {model} --weights {weights}",
    "classify in --model {model} --weights {weights}",
    "finetune classes -o out --model {model} --weights {weights}",
    "export --model {model} --weights {weights} -o out",
    "time -model {model} -weights {weights}",
    "test -model {model} -weights {weights}",
    "extract_features {weights} {model} fc out 1 lmdb",
]


@pytest.fixture(autouse=True)
def solver_and_classes(workspace):
    Path("solver.prototxt").write_text(SOLVER)
    Path("classes").mkdir()
    for name in "ab":
        tiny.write_photos(Path("classes", name), 2)


def archive(*members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for member in members:
            file.writestr(member, "")
    return content.getvalue()


@pytest.mark.parametrize("name", USERS_OF_FILES)
def test_a_failed_download_is_named_whatever_file_it_stands_for(name):
    if name.endswith(".onnx"):
        pytest.importorskip("onnx")
    for cause, content in DOWNLOADS.items():
        Path(name).write_bytes(content)
        with pytest.raises(hn.HybridnetError, match=f"{name}(: .*{cause}| lists no )"):
            USERS_OF_FILES[name](name)


@pytest.mark.parametrize("name", USERS_OF_FILES)
def test_a_missing_file_is_named_whatever_it_is_for(name):
    if name.endswith(".onnx"):
        pytest.importorskip("onnx")
    Path(name).unlink(missing_ok=True)
    with pytest.raises((FileNotFoundError, hn.ModelError), match=Path(name).parts[0]):
        USERS_OF_FILES[name](Path(name))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive("resnet/data.pkl", "resnet/data/0"), "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "PyTorch checkpoint"),
        ((10).to_bytes(8, "little") + json.dumps({"fc": {}}).encode(), "safetensors"),
        (archive("net.caffemodel"), "archive"),
    ],
    ids=["torch", "old torch", "safetensors", "zip"],
)
def test_another_frameworks_weights_are_named(content, cause):
    Path("weights").write_bytes(content)
    for arguments in (["net.prototxt", "weights"], ["weights"]):
        with pytest.raises(hn.ModelError, match=f"^weights: .*{cause}"):
            hn.load(*arguments)


def test_a_workbook_is_not_taken_for_a_list():
    Path("list.txt").write_bytes(archive("[Content_Types].xml", "xl/workbook.xml"))
    with pytest.raises(hn.ModelError, match=r"list\.txt: this is a spreadsheet"):
        net_of(source("ImageData")).forward()


@pytest.mark.parametrize("command", COMMANDS, ids=lambda words: words.split()[0])
def test_every_command_stops_at_weights_that_cannot_be_used(command, capsys):
    if command.startswith("export"):
        pytest.importorskip("onnx")
    whole = Path("net.caffemodel").read_bytes()
    Path("cut").write_bytes(whole[: len(whole) // 2])
    Path("renamed").write_text(tiny.CLASSIFIER.replace('name: "conv"', 'name: "conv1"'))
    Path("wider").write_text(tiny.CLASSIFIER.replace("kernel_size: 3", "kernel_size: 5"))
    before = set(Path().iterdir())
    for model, weights, cause in [
        ("net.prototxt", "cut", "cut short"),
        ("net.prototxt", "gone", "gone: No such file"),
        ("net.caffemodel", "net.prototxt", "swapped"),
        ("renamed", "net.caffemodel", "no weights to layer 'conv1'"),
        ("wider", "net.caffemodel", "(4, 3, 3, 3), but the net needs (4, 3, 5, 5)"),
    ]:
        assert main(command.format(model=model, weights=weights).split()) == 1
        assert cause in capsys.readouterr().err.splitlines()[-1]
    assert set(Path().iterdir()) == before


def test_a_mean_with_nan_is_refused():
    np.save("mean.npy", np.array([1, np.nan, 1]))
    with pytest.raises(hn.ModelError, match=r"mean\.npy: .*NaN"):
        USERS_OF_FILES["mean.npy"]("mean.npy")


def test_a_model_cannot_write_over_a_file_of_another_kind():
    sink = """layer { name: "sink" type: "HDF5Output" bottom: "data" bottom: "label"
                      hdf5_output_param { file_name: "in/../solver.prototxt" } }"""
    with pytest.raises(hn.ModelError, match="not HDF5, so it is not replaced"):
        net_of(source("Data") + sink).forward()
    assert Path("solver.prototxt").read_text() == SOLVER
