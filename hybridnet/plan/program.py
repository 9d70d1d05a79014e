"""Plans: a graph rewritten, scheduled and loaded on a backend."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridnet.collector import collector_paused
from hybridnet.errors import ShapeError, allocating
from hybridnet.graph import Graph, Value, in_order, leaf, rebuild
from hybridnet.host_memory import Array, Memory
from hybridnet.plan.backend import Target, Workspaces, backend_for
from hybridnet.plan.chains import in_chains
from hybridnet.plan.rewrite import optimise
from hybridnet.plan.schedule import Schedule
from hybridnet.plan.views import Region
from hybridnet.primitives.movement import literal


class StepTime(NamedTuple):
    layer: str
    kernel: str
    seconds: float
    flops: int  # By the op's plain definition, whatever the kernel saves.
    on_host: bool = False


class Plan:
    """Computes ``outputs`` from ``inputs`` and the values listed in ``constants``.

    It holds no memory of its own, so threads can share it. Without ``inputs``, it computes
    constants themselves, and takes their leaves as its inputs. With a ``region``, the one output is
    written to that part of a larger array. One that ``takes_weights`` has them as further inputs,
    and packs each just before its use: that saves memory if they change for every run.
    """

    @collector_paused()
    @allocating()  # Some kernels need large tables.
    def __init__(
        self,
        inputs: Sequence[Value] | None,
        outputs: Sequence[Value],
        target: Target,
        *,
        region: Region | None = None,
        takes_weights: bool = False,
    ) -> None:
        self.target = target
        backend, for_constants = backend_for(target.device), inputs is None
        graph = Graph(outputs, constants_too=for_constants)
        if not for_constants:
            graph = in_chains(backend.arrange(optimise(graph), target))
        if takes_weights:
            graph = Graph(graph.outputs, constants_too=True)
        outputs = rebuild(graph.order, graph.outputs, lambda _, x: backend.select(x, target))
        self.weights: list[Value] = []
        if takes_weights:
            order = in_order(outputs)
            self.weights = [x for x in order if x.op is None and x.is_constant]
            variables = {x: leaf(x.source, x.shape) for x in self.weights}
            outputs = rebuild(order, outputs, lambda old, new: variables.get(old, new))
            inputs = [*(inputs or ()), *variables.values()]
        if inputs is None:
            inputs = [x for x in in_order(outputs) if x.op in (None, literal)]
        self.inputs = inputs
        schedule = Schedule(inputs, outputs, not for_constants, region)
        self.constants = schedule.constants
        self.sizes = schedule.slot_sizes  # Of each input, and then of each output.
        # The inputs where the one output may start.
        self.overwritable = (
            schedule.overwritable_inputs() if len(outputs) == 1 else frozenset[int]()
        )
        self.executable = backend.load(schedule, target)
        # The schedule is let go: in a cache of plans, its objects would keep the collector busy.
        self._steps: list[StepTime] = []
        self._special: dict[int, Value] = {}  # The calls that may refuse, or that have a body.
        for index, (value, _, _, label) in enumerate(schedule.calls):
            op = value.op
            assert op is not None
            self._steps.append(StepTime(label, op.name, 0, op.flops(value) if op.flops else 0))
            if op.refusal or "body" in value.attributes:
                self._special[index] = value
        self._deriving: tuple[tuple[Value, ...], Plan] | None = None

    def deriving(self, constants: tuple[Value, ...]) -> "Plan":
        """Return a plan that computes some of this one's constants."""
        if self._deriving is None or self._deriving[0] != constants:
            # It is kept because training changes the same ones every time.
            self._deriving = constants, Plan(None, constants, self.target)
        return self._deriving[1]

    def bind(self, constants: Sequence[Memory]) -> Any:
        return self.executable.bind(constants)

    def run(
        self,
        inputs: Sequence[Memory],
        outputs: Sequence[Memory],
        constants: Any,
        workspaces: Workspaces,
        times: list[StepTime] | None = None,
    ) -> None:
        """Run on contiguous float32 arrays of the planned sizes.

        No output overlaps an input, except as ``overwritable`` allows. A plan for a GPU also takes
        host arrays, and copies them up or down.
        """
        for array, size in zip((*inputs, *outputs), self.sizes, strict=False):
            if array.size < size:
                raise ShapeError("A tensor changed its shape while it was in use.")
        seconds = None if times is None else np.zeros(self._call_count())
        refused = self.executable.run(inputs, outputs, constants, workspaces, seconds)
        if refused is not None:
            value, label = self._special[refused.call], self._steps[refused.call].layer
            assert value.op is not None and value.op.refusal is not None
            complaint = value.op.refusal(value, refused.culprit)
            raise ShapeError(f"layer {label!r}: {complaint}" if label else complaint)
        if times is not None and seconds is not None:
            times += self._step_times(seconds)

    def _call_count(self) -> int:
        bodies = filter(None, (value.attributes.get("body") for value in self._special.values()))
        return len(self._steps) + sum(len(body._steps) for body in bodies)

    def _step_times(self, seconds: Array) -> Iterator[StepTime]:
        for index, (step, duration) in enumerate(zip(self._steps, seconds.tolist(), strict=False)):
            value = self._special.get(index)
            if value is None or (body := value.attributes.get("body")) is None:
                yield step._replace(seconds=duration)
                continue
            # A plan for each sample: its steps share the time as they did for one of them.
            shares = seconds[len(self._steps) :] + 1e-12
            for inner in body._step_times(shares * duration / shares.sum()):
                yield inner._replace(flops=inner.flops * value.shape[0])
