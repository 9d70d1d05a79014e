"""A net's passes with no plan: one layer at a time, by its ops' NumPy definitions in float64."""

import numpy as np

from hybridnet.graph import evaluate, leaf
from hybridnet.layers import GraphLayer
from hybridnet.primitives.noise import SEED


class Unplanned:
    """It copies the inputs, weights and state now, but reads the seed of the net's last pass."""

    def __init__(self, net):
        self.structure = structure = net._structure
        self.layers = [x for x in structure.layers if isinstance(x, GraphLayer)]
        self.inputs = {name: net.blobs[name].get().astype(float) for name in net.inputs}
        blobs = [blob for x in self.layers for blob in (*x.blobs, *x.state)]
        self.weights = {blob: blob.get().astype(float) for blob in blobs}

    def forward(self):
        memory_of, self.runs = self.structure.memory_of, []
        memories, shapes = dict(self.inputs), {name: x.shape for name, x in self.inputs.items()}
        for layer in self.layers:
            arrays = [memories[memory_of[x]].reshape(shapes[x]) for x in layer.bottom_names]
            state = zip(layer.state, layer.state_shapes([x.shape for x in arrays]), strict=True)
            arrays += [np.resize(self.weights[blob], shape) for blob, shape in state]
            given = {leaf(i, x.shape): x for i, x in enumerate(arrays)}
            tops = layer.record(bottoms := list(given))
            given |= zip(layer.weights, map(self.weights.get, layer.blobs), strict=True)
            given[SEED] = self.structure.seed.get().astype(float)
            for name, array in zip(layer.top_names, evaluate(tops, given.get), strict=False):
                memories[memory_of[name]], shapes[name] = array, array.shape
            self.runs.append((layer, bottoms, tops, given))
        return {name: memories[memory_of[name]].reshape(shape) for name, shape in shapes.items()}

    def backward(self, top_diffs):
        """Return the diffs of the blobs by name, and of the weights by storage."""
        diff_of, learned = self.structure.diff_of, {}
        diffs = {diff_of[name]: x for name, x in top_diffs.items()}
        for layer, bottoms, tops, given in reversed(self.runs):
            seeds = [leaf(("diff", i), top.shape) for i, top in enumerate(tops)]
            for name, seed in zip(layer.top_names, seeds, strict=False):
                given[seed] = np.reshape(diffs.get(diff_of[name], np.zeros(seed.size)), seed.shape)
            gradients = layer.backward(bottoms, tops, seeds[: len(layer.top_names)])
            arrays = dict(zip(gradients, evaluate([*gradients.values()], given.get), strict=True))
            for name, x in zip(layer.bottom_names, bottoms, strict=False):
                diffs[diff_of[name]] = arrays.get(x, np.zeros(x.shape))
            for blob, x in zip(layer.blobs, layer.weights, strict=True):
                learned[blob.storage] = learned.get(blob.storage, 0) + arrays.get(x, 0)
        return {name: diffs[diff] for name, diff in diff_of.items() if diff in diffs}, learned
