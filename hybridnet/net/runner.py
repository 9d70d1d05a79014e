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

    def __init__(self, target: Target, is_training: bool) -> None:
        self.device = target.device
        self._plan = functools.lru_cache(CACHED_PLANS)(
            functools.partial(_plan, target, is_training)
        )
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
        inputs = [*inputs, *map(weights.values_of, plan.weights)]
        plan.run(inputs, list(outputs.values()), weights.bound_to(plan), self._workspaces, times)


def _plan(
    target: Target, is_training: bool, trace: Recording, wanted: tuple[Hashable, ...]
) -> Plan:
    outputs = list(map(trace.value_of, wanted))
    return Plan(list(trace.inputs.values()), outputs, target, takes_weights=is_training)
