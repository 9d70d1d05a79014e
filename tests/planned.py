"""Running a function of ops through a plan, and by its NumPy definitions in float64."""

from unittest import mock

import numpy as np

from hybridnet.graph import evaluate, leaf
from hybridnet.plan import Plan, Target, Weights
from hybridnet.plan.backend import backend_for
from hybridnet.storage import empty_on
from hybridnet.tensor import Tensor

GUARD = 64
CANARY = np.float32(-12345)


def on_host(memory):
    if isinstance(memory, np.ndarray):
        return memory
    values = np.empty(memory.size, np.float32)
    memory.download(values)
    return values


class Guarded:
    """Arrays full of NaN between canaries, so that skipped and stray writes both show."""

    def __init__(self):
        self.buffers = []

    def take(self, device, size, values=np.nan):
        content = np.full(size + 2 * GUARD, CANARY)
        content[GUARD:-GUARD] = values
        buffer = empty_on(device, content.size)
        if device == "cpu":
            buffer[:] = content
        else:
            buffer.upload(content)
        self.buffers.append(buffer)
        return buffer[GUARD:-GUARD]

    def give_back(self, device, workspace):
        pass

    def check(self):
        for content in map(on_host, self.buffers):
            assert (content[:GUARD] == CANARY).all() and (content[-GUARD:] == CANARY).all()


class Planned:
    def __init__(self, function, arrays, weights=0, threads=2, device="cpu", precision="fp32"):
        self.arrays, self.device, count = arrays, device, len(arrays) - weights
        self.tensors = [Tensor(array.copy()) for array in arrays[count:]]
        self.inputs = [leaf(index, array.shape) for index, array in enumerate(arrays[:count])]
        self.leaves = [*self.inputs, *(leaf(t, t.shape, constant=True) for t in self.tensors)]
        result = function(*self.leaves)
        self.outputs = result if isinstance(result, list) else [result]
        self.mutates = any(x.op and x.op.mutates for x in self.outputs)
        backend = backend_for(device)
        with mock.patch.object(backend, "load", wraps=backend.load) as load:
            self.plan = Plan(self.inputs, self.outputs, Target(device, threads, precision))
        self.calls = load.call_args.args[0].calls

    @property
    def kernels(self):
        return [call.value.op.name for call in self.calls]

    def expected(self):
        values = {x: a.astype(np.float64) for x, a in zip(self.leaves, self.arrays, strict=True)}
        results = evaluate(self.outputs, values.get)
        return results + [values[x] for x in self.inputs if self.mutates]

    def run(self):
        memory, given = Guarded(), [array.ravel() for array in self.arrays[: len(self.inputs)]]
        inputs = [memory.take(self.device, array.size, array) for array in given]
        outputs = [memory.take(self.device, x.size) for x in self.outputs]
        constants = Weights(self.tensors, self.device).bound_to(self.plan)
        self.plan.run(inputs, outputs, constants, memory)
        memory.check()
        results = list(zip(outputs, self.outputs, strict=True))
        if self.mutates:
            results += zip(inputs, self.inputs, strict=True)
        else:
            for after, before in zip(inputs, given, strict=True):
                np.testing.assert_array_equal(on_host(after), before)
        return [on_host(array).reshape(value.shape) for array, value in results]

    def check(self, tolerance):
        for got, expected in zip(self.run(), self.expected(), strict=True):
            assert got.shape == expected.shape
            limit = tolerance * np.abs(expected).max(initial=0)
            assert np.abs(got - expected).max(initial=0) <= limit
