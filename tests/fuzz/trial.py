"""Loading one input and running it, forward and backward."""

import math

import numpy as np

import hybridnet as hn
from hybridnet import cpu, dispatch
from tests.fuzz import mutations
from tests.fuzz.guards import GuardedSteps

_MOST_FED = 2**20  # Values that are given to a blob. A larger one keeps its zeros.
_ORDINARY_STEPS = cpu.load


def values_for(shape, usual, random):
    """Unless the seed has its own, they also serve as labels of two classes."""
    if usual is None:
        usual = np.random.default_rng(random.getrandbits(32)).uniform(0, 2, 257)
    values = np.resize(np.float32(usual), shape)
    return mutations.with_odd_values(values, random) if random.random() < 0.2 else values


def load(files, random):
    phase = files.seed.phase if random.random() < 0.8 else random.choice([hn.TRAIN, hn.TEST])
    precision = random.choice(cpu.precisions("cpu")) if random.random() < 0.2 else "fp32"
    threads = random.choice([1, 1, 2, 3])
    return hn.Net(files.model, phase, weights=files.weights, precision=precision, threads=threads)


def run(net, seed, random):
    """Yield after the forward pass."""
    inputs = {
        name: values_for(net.blobs[name].shape, seed.inputs.get(name), random)
        for name in net.feeds
        if net.blobs[name].size <= _MOST_FED
    }
    if net.precision == "int8":
        net.calibrate([inputs])
    if net.layer_specs[0].type == "MemoryData" and len(inputs) == 2:
        net.set_input_arrays(*inputs.values())
    for name in inputs.keys() & net.inputs:
        net.blobs[name].data[...] = inputs[name]
    outputs = net.forward()
    yield
    extra = random.random()
    if extra < 0.1:  # The plan may have skipped it.
        random.choice(list(net.blobs.values()) or [hn.Tensor()]).get()
    elif extra < 0.25 and (small := [x for x in net.blobs.values() if x.size < _MOST_FED]):
        blob = random.choice(small)  # A backward pass may read it, as labels or a mask.
        blob.data[...] = mutations.with_odd_values(blob.data, random)
    elif extra < 0.35 and inputs:
        name = random.choice(list(inputs))
        sizes = [random.choice([n, n, n, n + 1, 0, 1, 17]) for n in inputs[name].shape]
        if math.prod(sizes) < _MOST_FED:
            net.run(inputs | {name: np.ones(sizes, "f")})
    if net.precision != "int8":
        net.backward(**{name: np.ones_like(y) for name, y in outputs.items() if y.size < _MOST_FED})


def outcome_of(files, random, is_checked):
    # Some still run as users' do, with an arena and threads.
    cpu.load = GuardedSteps if random.random() < 0.85 and is_checked else _ORDINARY_STEPS
    dispatch._leave_shortcut = lambda *_: None  # One would run a plan without its guards.
    dispatch._plan.cache_clear()
    hn.set_random_seed(random.getrandbits(31))
    outcome = "refused"
    try:
        net = load(files, random)
        outcome = "stopped"
        for _ in run(net, files.seed, random):
            outcome = "ran"
    except (hn.HybridnetError, OSError):
        pass
    return outcome
