import mmap
import os
import resource
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.formats import model_file
from hybridnet.formats.model_file import reading_ahead
from hybridnet.host_memory import fault_in, fresh_pages
from tests.net.definitions import classifier, definition


def read_ahead(path):
    with reading_ahead(path) as content:
        return content()


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_PIECE", 3000)
    (path := tmp_path / "model").write_bytes(np.random.default_rng(0).bytes(10_001))
    return path


def test_the_pieces_of_a_large_file_meet(large):
    assert read_ahead(large) == large.read_bytes()


def test_faulting_in_from_both_ends_loses_no_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_PIECE", 5_000_001)
    (path := tmp_path / "model").write_bytes(content := np.random.default_rng(0).bytes(21_000_003))
    assert bytes(read_ahead(path)) == bytes(model_file.read_model_file(path)) == content


def test_a_pipe_is_not_taken_for_an_empty_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "weights")
    with pytest.raises(hn.ModelError, match="weights: this is a pipe"):
        hn.Net(definition(classifier()), weights=pipe)


def test_short_reads_are_continued(large, monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, parts, at: preadv(file, [parts[0][:700]], at))
    assert read_ahead(large) == large.read_bytes()


@pytest.mark.parametrize("left", [0, 300, 5000, 7000])
def test_a_file_that_shrinks_meanwhile_gives_what_is_left(large, left, monkeypatch):
    allocate = model_file.fresh_pages
    monkeypatch.setattr(
        model_file, "fresh_pages", lambda n: os.truncate(large, left) or allocate(n)
    )
    assert read_ahead(large) == large.read_bytes()


def test_an_error_in_reading_reaches_the_caller(large, monkeypatch):
    def fail(*_):
        raise OSError("bad sector")

    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(OSError, match="bad sector"):
        read_ahead(large)


def test_a_process_that_can_start_no_thread_reads_it_itself(large, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert read_ahead(large) == large.read_bytes()


def test_an_error_meanwhile_frees_the_memory(large, monkeypatch):
    mappings, allocate = [], model_file.fresh_pages

    def noting(size):
        mappings.append(weakref.ref((content := allocate(size)).obj))
        return content

    monkeypatch.setattr(model_file, "fresh_pages", noting)
    before = set(threading.enumerate())
    with pytest.raises(KeyError) as kept, reading_ahead(large) as content:
        raise KeyError
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert kept and content and mappings[0]() is None


@pytest.mark.parametrize(("threads", "limit", "started"), [(2, -1, 2), (1, -1, 0), (2, 2**45, 0)])
def test_a_start_uses_other_threads_only_if_it_may(threads, limit, started, tmp_path, monkeypatch):
    model, x = definition(classifier(outputs=10_000)), np.ones((1, 3, 8, 8))
    (saved := hn.Net(model)).save(path := tmp_path / "net.caffemodel")
    expected, begun, start = saved.run(x)["prob"], [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda x: begun.append(x) or start(x))
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, -1))
    net = hn.Net(model, weights=path, threads=threads)
    np.testing.assert_allclose(net.run(x)["prob"], expected, rtol=1e-4)
    net.params["fc"][1].data[0] = 1
    net.run(x)
    assert len(begun) == started


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="no map of pages")
@pytest.mark.parametrize("backwards", [False, True])
def test_faulting_in_takes_pages_within_the_view_and_no_others(backwards):
    memory = fresh_pages(2**25)
    fault_in(memory[2**23 + 5 : 3 * 2**23 - 5], backwards=backwards)
    first = np.frombuffer(memory, np.uint8).ctypes.data // mmap.PAGESIZE
    count = len(memory) // mmap.PAGESIZE
    entries = np.fromfile("/proc/self/pagemap", np.uint64, count, offset=8 * first)
    before, within, _, after = is_present = (entries >> 63).reshape(4, -1)
    assert not before.any() and not after.any() and is_present.sum() >= 1.5 * within.size
