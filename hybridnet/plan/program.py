"""Plans: a graph rewritten, scheduled and loaded on a backend."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridnet.errors import ShapeError
from hybridnet.graph import Value, rewrite
from hybridnet.plan.backend import backend_for
from hybridnet.plan.rewrite import optimise
from hybridnet.plan.schedule import Region, Schedule
from hybridnet.storage import Array, aligned_zeros


class StepTime(NamedTuple):
    layer: str
    kernel: str
    seconds: float
    flops: int  # By the op's plain definition, whatever the kernel saves.
    on_host: bool = False


class Workspaces:
    """Arenas for reuse. Plans share them, so there is one for each call that runs at a time."""

    def __init__(self) -> None:
        self._idle: list[Array] = []

    def take(self, size: int) -> Array:
        try:
            workspace = self._idle.pop()
        except IndexError:
            return aligned_zeros(size)
        return workspace if workspace.size >= size else aligned_zeros(size)

    def give_back(self, workspace: Array) -> None:
        self._idle.append(workspace)


class Plan:
    """Computes ``outputs`` from ``inputs`` and the values listed in ``constants``.

    It holds no memory of its own, so threads can share it. ``for_constants`` makes a plan that
    computes constants themselves, from the weights given as its inputs. With a ``region``, the one
    output is written to that part of a larger array.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        device: str,
        threads: int,
        *,
        for_constants: bool = False,
        region: Region | None = None,
    ) -> None:
        self.device, self.threads = device, threads
        backend = backend_for(device)
        outputs = rewrite(
            outputs if for_constants else backend.arrange(optimise(outputs), threads),
            lambda value, _: backend.select(value),
            constants_too=for_constants,
        )
        schedule = Schedule(inputs, outputs, not for_constants, region)
        self.constants = schedule.constants
        self._sizes = [x.size for x in (*inputs, *outputs)]
        self._calls = schedule.calls
        self._executable = backend.load(schedule, threads)

    def bind(self, constants: Sequence[Array]) -> Any:
        return self._executable.bind(constants)

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        constants: Any,
        workspaces: Workspaces,
        times: list[StepTime] | None = None,
    ) -> None:
        """Run on contiguous float32 arrays of the planned sizes. No output overlaps an input."""
        if any(map(operator.lt, [x.size for x in (*inputs, *outputs)], self._sizes)):
            raise ShapeError("A tensor changed its shape while it was in use.")
        seconds = None if times is None else np.zeros(len(self._calls))
        workspace = workspaces.take(self._executable.workspace_size)
        refused = self._executable.run([workspace, *inputs, *outputs], constants, seconds)
        workspaces.give_back(workspace)
        if refused is not None:
            value, _, _, label = self._calls[refused]
            assert value.op is not None
            raise ShapeError(f"layer {label!r}: {value.op.refusal}" if label else value.op.refusal)
        if times is not None and seconds is not None:
            for (value, _, _, label), duration in zip(self._calls, seconds, strict=True):
                assert value.op is not None
                flops = value.op.flops(value) if value.op.flops else 0
                times.append(StepTime(label, value.op.name, float(duration), flops))
