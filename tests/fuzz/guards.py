"""Running a plan so that AddressSanitizer sees a kernel step outside an operand.

A plan's values lie side by side in one arena, where it would see nothing. Here each step works on
copies of its operands, with poisoned memory on both sides of each, and of its scratch.
"""

import ctypes

import numpy as np

from hybridnet.cpu.steps import core, kernels
from hybridnet.host_memory import aligned_empty
from hybridnet.plan.backend import Refusal
from hybridnet.plan.views import aligned

_GAP = 2**12  # Floats.
_process = ctypes.CDLL(None)


def _mark(action, array):
    function = getattr(_process, f"__asan_{action}_memory_region")
    function(ctypes.c_void_p(array.__array_interface__["data"][0]), ctypes.c_size_t(array.nbytes))


def _span(view, slots):
    """Return the memory from its lowest to its highest value, and where in that it begins."""
    slot, start = view.place
    if not view.size:
        return slots[slot][:0], 0
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    below, above = -sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0)
    assert below <= view.offset < view.buffer.size - above, f"{view} leaves its buffer"
    assert below <= start < slots[slot].size - above, f"{view} leaves its slot"
    return slots[slot][start - below : start + above + 1], below


def run_guarded(step, slots):
    """Return the value that the step refused, or None."""
    spans = [view and _span(view, slots) for view in step.operands]
    starts, end = [], _GAP
    for size in (step.scratch, *(span[0].size if span else 0 for span in spans)):
        starts.append(end)
        end += aligned(size) + _GAP
    memory = aligned_empty((end,))
    _mark("poison", memory)
    scratch = memory[starts[0] : starts[0] + step.scratch]
    _mark("unpoison", scratch)
    scratch.view(np.int32)[:] = -1  # No use as a pointer or an index.
    places = []
    for span, start in zip(spans, starts[1:], strict=True):
        places.append((0, start + span[1]) if span else (-1, 0))
        if span:
            _mark("unpoison", copy := memory[start : start + span[0].size])
            copy[:] = span[0]
    steps = core().StepList([(step.kernel, step.items, places, False, False)], starts[0], 0, 1)
    refused = core().BoundSteps(steps, []).run([memory])
    _mark("unpoison", memory)
    out = spans[0][0]
    out[:] = memory[starts[1] : starts[1] + out.size]
    return refused and refused[1]


class GuardedSteps:
    """An ``Executable``. It shares the work out as for the target's threads, and uses one."""

    def __init__(self, schedule, target):
        self._arena_size, self._calls = schedule.arena_size, schedule.calls
        self._threads = target.threads

    def bind(self, constants):
        return tuple(constants)

    def run(self, inputs, outputs, constants, workspaces, seconds):
        arrays = aligned_empty((self._arena_size,)), *inputs, *outputs, *constants
        slots = [np.asarray(x).reshape(-1) for x in arrays]
        for index, call in enumerate(self._calls):
            if body := call.value.attributes.get("body"):
                out, x, *weights = (_span(y, slots)[0] for y in (call.out, *call.operands))
                for pair in zip(*(np.split(y, call.out.shape[0]) for y in (x, out)), strict=True):
                    body.executable.run(pair[:1], pair[1:], weights, workspaces, None)
                continue
            for step in kernels[call.value.op](call, self._threads):
                if (culprit := run_guarded(step, slots)) is not None:
                    return Refusal(index, culprit)
        return None
