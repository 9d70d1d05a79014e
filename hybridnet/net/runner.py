"""From traces to plans."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from hybridnet.device import CPU
from hybridnet.forks import own_lock
from hybridnet.host_memory import Memory
from hybridnet.net.trace import Recording, Trace
from hybridnet.plan import Plan, StepTime, Target, Weights, Workspaces
from hybridnet.plan.calibration import Reaches, with_reaches

CACHED_PLANS = 64  # Enough for an image pyramid.


class Runner:
    """Plans and runs traces. Threads may share it, and it refers to no net or blob."""

    _lock = own_lock()

    def __init__(self, target: Target, is_training: bool, reaches: Reaches) -> None:
        self.device = target.device
        packs_floats = (target.device, target.precision) == (CPU, "fp32") and not is_training
        self._announces_plan = packs_floats and target.threads > 1  # Only the first.
        self._plan = functools.lru_cache(CACHED_PLANS)(
            functools.partial(_plan, target, is_training, reaches)
        )
        self._workspaces = Workspaces()

    def compute(
        self,
        trace: Recording,
        inputs: Sequence[Memory],
        outputs: Mapping[Any, Memory],
        weights: Weights,
        times: list[StepTime] | None = None,
    ) -> None:
        """Fill an array for each wanted memory or value, from one for each of ``trace.inputs``."""
        self.ready(trace, tuple(outputs), weights)(inputs, list(outputs.values()), times=times)

    def ready(
        self, trace: Recording, wanted: tuple[Hashable, ...], weights: Weights
    ) -> Callable[..., None]:
        """Return a function of the inputs and the outputs that needs no further lookup."""
        with self._lock:
            if self._announces_plan:
                self._announces_plan = False
                weights.expect_plan(map(trace.value_of, wanted))
            plan = self._plan(trace, wanted)
        constants, workspaces = weights.bound_to(plan), self._workspaces
        more = [*map(weights.values_of, plan.weights)]
        return lambda inputs, outputs, times=None: plan.run(
            [*inputs, *more], outputs, constants, workspaces, times
        )


def _plan(
    target: Target,
    is_training: bool,
    reaches: Reaches,
    trace: Recording,
    wanted: tuple[Hashable, ...],
) -> Plan:
    outputs = trace.to_plan(wanted)
    if target.precision == "int8" and isinstance(trace, Trace):  # Gradients stay float32.
        outputs = with_reaches(outputs, reaches)
    return Plan(list(trace.inputs.values()), outputs, target, takes_weights=is_training)
