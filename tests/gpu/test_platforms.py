import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

without_a_driver = pytest.mark.skipif(
    bool(ctypes.util.find_library("cuda")), reason="this machine has a real driver"
)


def play(scenario, folder, **environment):
    command = [sys.executable, "-m", "tests.gpu.scenarios", scenario, folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | environment, check=True)


def test_numbas_simulator_is_a_gpu(tmp_path):
    play("simulator", tmp_path, NUMBA_ENABLE_CUDASIM="1")


def test_the_cpu_imports_no_cuda_package_and_a_missing_extra_is_named(tmp_path):
    play("cpu_only", tmp_path)


@without_a_driver
@pytest.mark.parametrize("scenario", ["no_driver", "no_device"])
def test_the_missing_piece_is_named(scenario, tmp_path):
    play(scenario, tmp_path)


@without_a_driver
def test_a_pass_is_one_graph_launch_and_its_kernels_are_kept_on_disk(tmp_path):
    play("launches", tmp_path)
    play("cached_launches", tmp_path)


@without_a_driver
def test_gpu_memory_is_shared_by_both_protocols(tmp_path):
    play("exchange", tmp_path)


@without_a_driver
def test_peer_copies_are_in_order_with_both_devices(tmp_path):
    play("peer_copies", tmp_path)
