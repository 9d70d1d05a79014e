import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from tiny_models import assert_close, expected_blobs, pictures

from hybridnet.cli import main
from hybridnet.features import Extractor

COMMAND = ["extract", "--model=net.prototxt", "--weights=net.caffemodel", "--batch-size=4"]
EXPECTED = expected_blobs(pictures(15))["fc"]

# Saves after each of the first five rows, then writes on unsaved and dies without warning.
KILLED_RUN = """
import os, signal, sys
from hybridnet.cli import main
from hybridnet.features import store

def append(self, row, append=store.RowWriter.append):
    store._CHECKPOINT_SECONDS = 0 if self._progress.rows < 5 else 1e9
    append(self, row)
    if self._progress.rows == 7:
        self._draft.flush()
        os.kill(os.getpid(), signal.SIGKILL)

store.RowWriter.append = append
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_model(tmp_path)
    return tiny.write_photos(Path("in"), 15)


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that reaches the net."""
    sizes = []
    run = Extractor.run
    monkeypatch.setattr(Extractor, "run", lambda self, x: sizes.append(len(x)) or run(self, x))
    return sizes


def extract(*flags, paths=("in",)):
    return main([*COMMAND, *paths, *flags])


def interrupt_after_one_batch():
    run = Extractor.run

    def run_once(self, inputs):
        if self.row_shape:
            raise KeyboardInterrupt
        return run(self, inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Extractor, "run", run_once)
        assert extract() == 130


def names():
    return Path("features.txt").read_text(encoding="utf-8").splitlines()


def outputs():
    return {path.name: path.read_bytes() for path in Path().glob("features*")}


def test_writes_rows_names_and_record(photos):
    assert extract() == 0
    assert set(outputs()) == {"features.npy", "features.txt", "features.json"}
    assert_close(np.load("features.npy"), EXPECTED)
    assert names() == list(map(str, photos))
    job = json.loads(Path("features.json").read_text())["job"]
    assert job["layer"] == {"blob": "fc", "after": "relu"}
    assert job["preprocessing"]["channels"] == "bgr"


def test_flags_change_the_input_and_are_recorded():
    flags = ["--layer=data", "--channels=RGB", "--mean=1,2,3", "--scale=0.5", "--resize=8x8"]
    assert extract(*flags, "--crop=4x6", "-o", "new/x.npy") == 0
    expected = (np.array(pictures(15))[:, 2:6, 1:7] - [1, 2, 3]) * 0.5
    assert_close(np.load("new/x.npy"), expected.transpose(0, 3, 1, 2).reshape(15, -1))
    assert json.loads(Path("new/x.json").read_text())["job"]["preprocessing"]["mean"] == [1, 2, 3]


def test_unreadable_photos_are_named_skipped_and_signalled(photos, capsys):
    photos[3].write_bytes(photos[3].read_bytes()[:100])
    Path("list.txt").write_text("".join(f"{path} 0\n" for path in ["gone.png", *photos]))
    for _ in ("first run", "rerun"):
        assert extract(paths=["list.txt"]) == 3
        errors = capsys.readouterr().err
        assert "003.png" in errors and "gone.png" in errors
    assert_close(np.load("features.npy"), np.delete(EXPECTED, 3, axis=0))
    assert names() == [str(path) for path in photos if path != photos[3]]


def test_nothing_is_written_when_no_photo_is_usable(photos):
    photos[0].write_text("<html>")
    assert extract(paths=[str(photos[0])]) == 1
    assert not outputs()


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_odd_names_stay_one_line_each_and_read_back(photos):
    photos[0].rename("in/000\n.png")
    photos[1].rename(os.fsdecode(b"in/001\xe9.png"))
    assert extract() == 0
    assert len(names()) == 15
    assert extract("-o", "again.npy", paths=["features.txt"]) == 0
    assert_close(np.load("again.npy"), EXPECTED)


def test_killed_run_resumes(photos, batches):
    photos[1].write_bytes(b"")
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, *COMMAND, "in"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not Path("features.npy").exists()
    assert extract() == 3
    assert sum(batches) == 14 - 5
    assert_close(np.load("features.npy"), np.delete(EXPECTED, 1, axis=0))
    assert len(names()) == 14
    assert len(outputs()) == 3


def test_interrupted_run_resumes_and_finished_run_is_not_repeated(batches):
    interrupt_after_one_batch()
    assert extract("--batch-size=6") == 0
    assert extract() == 0
    assert batches == [4, 6, 5]
    assert_close(np.load("features.npy"), EXPECTED)


def test_run_whose_draft_was_deleted_starts_again():
    interrupt_after_one_batch()
    Path("features.npy.part").unlink()
    assert extract() == 0
    assert_close(np.load("features.npy"), EXPECTED)


@pytest.mark.parametrize("earlier", [extract, interrupt_after_one_batch])
@pytest.mark.parametrize("part", ["model", "layer", "preprocessing", "photos"])
def test_another_job_replaces_nothing_unless_told(earlier, part, photos, capsys):
    earlier()
    before = outputs()
    flags = {"layer": ["--layer=conv"], "preprocessing": ["--mean=1"]}.get(part, [])
    if part == "model":
        tiny.write_model(Path(), arrays=tiny.weights(seed=1))
    if part == "photos":
        os.utime(photos[0], (0, 0))
    assert extract(*flags) == 1
    assert f"differs in its {part};" in capsys.readouterr().err
    assert outputs() == before
    assert extract(*flags, "--overwrite") == 0
    assert len(np.load("features.npy")) == 15


@pytest.mark.parametrize("name", ["features.npy", "features.txt", "features.json"])
def test_other_files_are_left_alone(name):
    Path(name).write_text("mine")
    assert extract() == 1
    assert outputs() == {name: b"mine"}


def test_the_list_is_never_replaced_by_the_names(photos):
    Path("features.txt").write_text(f"{photos[0]} 7\n")
    assert extract("--overwrite", paths=["features.txt"]) == 1
    assert names() == [f"{photos[0]} 7"]


def test_two_runs_cannot_share_an_output(capsys):
    with Path("features.npy.part").open("wb") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        assert extract() == 1
    assert "another process" in capsys.readouterr().err
