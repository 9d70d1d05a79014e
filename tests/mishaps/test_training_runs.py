"""Labels in databases, what snapshots hold, and what a killed run leaves."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet as hn
from hybridnet.formats import schema
from hybridnet.formats.atomic import _remove_abandoned, atomic_write, draft_folder
from tests.data.data_sets import CLASSIFIER, PIXELS, source, write_database

NET = source("Data", "", "scale: 0.004") + CLASSIFIER
KILLED = """
import os, signal
from pathlib import Path
from hybridnet.formats.atomic import atomic_write, draft_folder
with atomic_write("file") as file, draft_folder(Path("folder")) as draft:
    file.write(bytes(100_000)), (draft / "data.mdb").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def solver(settings="", net=NET):
    Path("net.prototxt").write_text(net)
    text = f'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" {settings}'
    Path("solver.prototxt").write_text(text)
    return hn.get_solver("solver.prototxt")


def relabel(labels):
    shutil.rmtree("db")
    write_database("db", [hn.io.array_to_datum(PIXELS[0], label) for label in labels])


@pytest.mark.parametrize("label", [7, -1, 2**31 - 1])
def test_a_label_out_of_range_is_found_anywhere_in_a_database(label):
    relabel([1] * 400 + [label] + [1] * 400)
    with pytest.raises(hn.ModelError, match=f"db, record 400: the label {label} .* 0 to 6"):
        solver()


def test_a_database_whose_labels_all_became_zero_is_not_silent():
    relabel([0] * 5)
    with pytest.warns(UserWarning, match="Every label in .*db is 0"):
        solver()


@pytest.mark.parametrize(("form", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_a_net_without_weights_resumes(form, ending):
    settings = f"snapshot: 1 snapshot_format: {form}", source("Data")
    solver(*settings).step(1)
    (resumed := solver(*settings)).restore(f"solver_iter_1.solverstate{ending}")
    assert (resumed.iter, resumed.net.forward()["label"].tolist()) == (1, [3, 4, 5])


def test_snapshot_diff_saves_the_last_step():
    (made := solver("snapshot: 1 snapshot_diff: true")).step(1)
    made.param.snapshot_format = made.param.HDF5
    made.snapshot()
    stored = schema.NetParameter.FromString(Path("solver_iter_1.caffemodel").read_bytes())
    with h5py.File("solver_iter_1.caffemodel.h5") as file:
        for index, blob in enumerate(made.net.params["score"]):
            assert blob.diff.any()
            np.testing.assert_array_equal(stored.layer[1].blobs[index].diff, blob.diff.ravel())
            np.testing.assert_array_equal(file[f"diff/score/{index}"], blob.diff)
    for ending in ("", ".h5"):
        (resumed := solver()).restore(f"solver_iter_1.solverstate{ending}")
        np.testing.assert_array_equal(
            resumed.net.params["score"][0].data, made.net.params["score"][0].data
        )


def test_a_snapshot_too_large_for_its_format_is_refused_first(monkeypatch):
    monkeypatch.setattr("hybridnet.solver.snapshots.MODEL_BYTES", 100)
    with pytest.raises(hn.ModelError, match="snapshot_format: HDF5"):
        solver("snapshot: 1")
    solver("snapshot: 1 snapshot_format: HDF5")


def test_a_net_that_shares_a_solvers_weights_follows_its_steps():
    made = solver()
    other = hn.Net("net.prototxt", hn.TEST)
    made.share_weights(other)
    before = other.params["score"][0].get()
    made.step(1)
    after = other.params["score"][0].get()
    assert (after != before).any() and (after == made.net.params["score"][0].get()).all()


def test_a_nets_own_debug_info_covers_the_layers_that_ran(capsys):
    solver(net="debug_info: true " + NET).step(1)
    assert "[Forward]" not in capsys.readouterr().err
    net = hn.Net("net.prototxt", hn.TRAIN)
    net.forward(end="score")
    log = capsys.readouterr().err
    assert "top blob score data" in log and "Layer loss" not in log
    net.forward()
    net.backward(end="loss")
    log = capsys.readouterr().err
    assert "[Backward] Layer loss" in log and "[Backward] Layer score" not in log


def test_debug_info_logs_the_mean_size_of_each_blob_and_diff(capsys):
    made, expected = solver("display: 1 debug_info: true"), {}

    def measure():
        blobs, (weights, bias) = made.net.blobs, made.net.params["score"]
        for line, values in {
            "[Forward] Layer feed, top blob data data": blobs["data"].data,
            "[Forward] Layer feed, top blob label data": blobs["label"].data,
            "[Forward] Layer score, top blob score data": blobs["score"].data,
            "[Forward] Layer score, param blob 0 data": weights.data,
            "[Forward] Layer score, param blob 1 data": bias.data,
            "[Forward] Layer loss, top blob loss data": blobs["loss"].data,
            "[Backward] Layer loss, bottom blob score diff": blobs["score"].diff,
            "[Backward] Layer score, param blob 0 diff": weights.diff,
            "[Backward] Layer score, param blob 1 diff": bias.diff,
        }.items():
            expected[line] = np.abs(values).mean()

    made.add_callback(lambda: None, measure)
    made.step(1)
    logged = re.findall(r"] +(\[\w+] Layer .*): (.*)", capsys.readouterr().err)
    assert {line: float(value) for line, value in logged} == pytest.approx(expected, 1e-5)

    made.net.params["score"][0].data[...] = np.nan
    with pytest.raises(hn.TrainingError):
        made.step(1)
    assert "top blob score data: nan" in capsys.readouterr().err


def test_the_next_writer_removes_what_a_killed_one_left():
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    assert len(list(Path().glob(".*.part"))) == 2
    with atomic_write("file"), draft_folder(Path("folder")):
        pass
    assert not list(Path().glob(".*.part"))


def test_a_draft_that_is_being_written_is_left_alone():
    with atomic_write("file") as first:
        first.write(bytes(100_000))
        _remove_abandoned.cache_clear()  # As for another process.
        with atomic_write("file") as second:
            second.write(b"second")
    assert Path("file").read_bytes() == bytes(100_000)
