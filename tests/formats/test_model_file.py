import os
import threading

import numpy as np
import pytest

from hybridnet.formats import model_file
from hybridnet.formats.model_file import read_model_file


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_WORTH_THREADS", 1000)
    (path := tmp_path / "model").write_bytes(np.random.default_rng(0).bytes(10_001))
    return path


def test_the_halves_of_a_large_file_meet(large):
    assert read_model_file(large) == large.read_bytes()


def test_short_reads_are_continued(large, monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, parts, at: preadv(file, [parts[0][:700]], at))
    assert read_model_file(large) == large.read_bytes()


@pytest.mark.parametrize("left", [0, 300, 5000, 7000])
def test_a_file_that_shrinks_meanwhile_gives_what_is_left(large, left, monkeypatch):
    allocate = model_file.on_small_pages
    monkeypatch.setattr(
        model_file, "on_small_pages", lambda n: os.truncate(large, left) or allocate(n)
    )
    assert read_model_file(large) == large.read_bytes()


def test_an_error_in_reading_reaches_the_caller(large, monkeypatch):
    def fail(*_):
        raise OSError("bad sector")

    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(OSError, match="bad sector"):
        read_model_file(large)


def test_a_process_that_can_start_no_thread_reads_it_itself(large, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert read_model_file(large) == large.read_bytes()
