"""Running a function of ops through a plan, and by its NumPy definitions in float64."""

import numpy as np

from hybridnet.graph import evaluate, leaf
from hybridnet.plan import Plan, Weights
from hybridnet.tensor import Tensor

GUARD = 64
CANARY = np.float32(-12345)


class Guarded:
    """Arrays full of NaN between canaries, so that skipped and stray writes both show."""

    def __init__(self):
        self.buffers = []

    def take(self, size):
        buffer = np.full(size + 3 * GUARD, CANARY)
        start = GUARD + -buffer.ctypes.data % 64 // 4
        buffer[start : start + size] = np.nan
        self.buffers.append((buffer, start, start + size))
        return buffer[start : start + size]

    def give_back(self, workspace):
        pass

    def check(self):
        for buffer, start, stop in self.buffers:
            assert (buffer[:start] == CANARY).all() and (buffer[stop:] == CANARY).all()


class Planned:
    def __init__(self, function, arrays, weights=0, threads=2):
        self.arrays, count = arrays, len(arrays) - weights
        self.tensors = [Tensor(array.copy()) for array in arrays[count:]]
        self.inputs = [leaf(index, array.shape) for index, array in enumerate(arrays[:count])]
        self.leaves = [*self.inputs, *(leaf(t, t.shape, constant=True) for t in self.tensors)]
        result = function(*self.leaves)
        self.outputs = result if isinstance(result, list) else [result]
        self.plan = Plan(self.inputs, self.outputs, "cpu", threads)

    @property
    def kernels(self):
        return [call.value.op.name for call in self.plan._calls]

    def expected(self):
        values = {x: a.astype(np.float64) for x, a in zip(self.leaves, self.arrays, strict=True)}
        return evaluate(self.outputs, values.get)

    def run(self):
        memory = Guarded()
        inputs = [memory.take(x.size) for x in self.inputs]
        for flat, array in zip(inputs, self.arrays, strict=False):
            flat[:] = array.ravel()
        outputs = [memory.take(x.size).reshape(x.shape) for x in self.outputs]
        self.plan.run(inputs, outputs, Weights(self.tensors).bound_to(self.plan), memory)
        memory.check()
        for flat, array in zip(inputs, self.arrays, strict=False):
            np.testing.assert_array_equal(flat, array.ravel())
        return outputs

    def check(self, tolerance):
        for got, expected in zip(self.run(), self.expected(), strict=True):
            assert got.shape == expected.shape
            limit = tolerance * np.abs(expected).max(initial=0)
            assert np.abs(got - expected).max(initial=0) <= limit
