"""examples/fashion_mnist, on tiny IDX files in which each class is a bright row."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def test_it_goes_from_idx_files_to_a_trained_net(tmp_path):
    labels = np.arange(50) % 10
    for seed, part in enumerate(("train", "t10k")):
        images = np.random.default_rng(seed).integers(0, 60, (len(labels), 12, 12))
        images[np.arange(len(labels)), labels] = 255
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
    example = shutil.copytree(ROOT / "examples" / "fashion_mnist", tmp_path / "example")
    solver = example / "solver.prototxt"
    solver.write_text(re.sub(r"(max_iter|test_interval): \d+", r"\1: 60", solver.read_text()))
    program = tmp_path / "hybridnet"  # This checkout's, whichever one is installed.
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m hybridnet "$@"\n')
    program.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PATH": path}

    for command in (
        [sys.executable, example / "write_images.py", "images", "--source", "."],
        [example / "train.sh", "--threads", "1"],
    ):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert len(list((tmp_path / "images" / "test" / "bag").iterdir())) == 5
    assert float(re.findall(r"accuracy = (\S+)", done.stderr)[-1]) > 0.9
