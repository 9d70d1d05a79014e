"""From traces to plans."""

import functools
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from hybridnet.host_memory import Memory
from hybridnet.net.trace import Recording
from hybridnet.plan import Plan, StepTime, Target, Weights, Workspaces

CACHED_PLANS = 64  # Enough for an image pyramid.


class Runner:
    """Plans and runs traces. Threads may share it, and it refers to no net or blob."""

    def __init__(self, target: Target) -> None:
        self.device = target.device
        self._plan = functools.lru_cache(CACHED_PLANS)(functools.partial(_plan, target))
        self._workspaces = Workspaces()
        self._lock = threading.Lock()

    def compute(
        self,
        trace: Recording,
        inputs: Sequence[Memory],
        outputs: Mapping[Any, Memory],
        weights: Weights,
        times: list[StepTime] | None = None,
    ) -> None:
        """Fill an array for each wanted memory or value, from one for each of ``trace.inputs``."""
        with self._lock:
            plan = self._plan(trace, tuple(outputs))
        plan.run(inputs, list(outputs.values()), weights.bound_to(plan), self._workspaces, times)


def _plan(target: Target, trace: Recording, wanted: tuple[Hashable, ...]) -> Plan:
    return Plan(list(trace.inputs.values()), list(map(trace.value_of, wanted)), target)
