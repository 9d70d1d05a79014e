"""A small net for any input size, and a way to run a test's script in a fresh process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import hybridnet as hn
from tests.net.definitions import definition

FILLER = 'weight_filler { type: "msra" }'
ANY_SIZE = f"""
input: "data" input_shape {{ dim: 1 dim: 3 dim: 16 dim: 16 }}
layer {{ name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param {{ num_output: 16 kernel_size: 3 {FILLER} }} }}
layer {{ name: "relu" type: "ReLU" bottom: "a" top: "a" }}
layer {{ name: "out" type: "Convolution" bottom: "a" top: "out"
        convolution_param {{ num_output: 4 kernel_size: 1 {FILLER} }} }}
"""


def small_net(**options):
    hn.set_random_seed(0)
    return hn.Net(definition(ANY_SIZE), hn.TEST, **options)


def image(seed=0, side=16):
    return np.random.default_rng(seed).standard_normal((1, 3, side, side), np.float32)


def run_script(text, **variables):
    """Return what it prints. It starts with OpenMP's default settings."""
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(text)],
        cwd=Path(__file__).parents[2],
        env=plain | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
