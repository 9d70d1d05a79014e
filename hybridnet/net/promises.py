"""Writing only the memories that a script is likely to look at.

Each other one holds a promise to compute it, from the inputs and weights of the pass, if anything
ever reads it. Promises last from pass to pass, so a pass spends no time on what nobody has touched.
"""

import functools
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Sequence

from hybridnet.errors import HybridnetError
from hybridnet.graph import Value
from hybridnet.host_memory import Memory
from hybridnet.net.runner import Runner
from hybridnet.net.trace import Recording
from hybridnet.plan import Weights
from hybridnet.storage import Storage, empty_on


class Pass:
    """One run of a stage, with all that it takes to compute any of its values again."""

    def __init__(
        self, runner: Runner, trace: Recording, inputs: Callable[[], list[Memory]], weights: Weights
    ) -> None:
        self.runner, self.trace, self.inputs, self.weights = runner, trace, inputs, weights
        self.saved: dict[Hashable, Memory] = {}  # By value, for a backward pass.
        self.was_recalled = False

    def compute(self, wanted: Iterable[Hashable]) -> dict[Hashable, Memory]:
        """Return fresh arrays of memories, or of values."""
        device, trace = self.runner.device, self.trace
        outputs = {x: empty_on(device, trace.value_of(x).size) for x in wanted}
        self.runner.compute(trace, self.inputs(), outputs, self.weights)
        return outputs

    def recall(self, values: Sequence[Value]) -> dict[Hashable, Memory]:
        """Return arrays for at least these values. The next pass will keep them as it runs."""
        self.was_recalled = True
        if missing := [x for x in values if x.op is not None and x not in self.saved]:
            self.saved |= self.compute(missing)
        if all(x.op is not None for x in values):
            return self.saved
        return self.saved | dict(zip(self.trace.inputs.values(), self.inputs(), strict=True))


class Promises:
    """The memories that one stage skips."""

    def __init__(self) -> None:
        self._kept: list[Hashable] = []
        self._trace: Recording | None = None
        self._spare: dict[Hashable, Memory] = {}
        # A storage drops its promise when it is read or overwritten, which removes it here.
        self.standing: weakref.WeakValueDictionary[Hashable, Callable[[], Memory]]
        self.standing = weakref.WeakValueDictionary()
        self._latest: Pass | None = None
        self._computed: dict[Hashable, Memory] | None = None

    @property
    def latest(self) -> Pass:
        if self._latest is None:
            raise HybridnetError("The last pass was cut short. Run it again.")
        return self._latest

    def forget(self) -> None:
        """Let go of the last pass's inputs, so that overwriting them takes no copy."""
        if (old := self._latest) is not None:
            self._spare, old.saved = old.saved if old.was_recalled else {}, {}
        self._latest = self._computed = None

    def begin(self, latest: Pass) -> None:
        self.forget()
        if latest.trace is self._trace:
            latest.saved = self._spare
        else:
            self._kept, self._trace = list(latest.trace.values), latest.trace
        self._latest, self._spare = latest, {}

    def outputs(
        self, storage_of: Callable[[Hashable], Storage], results: Container[Hashable]
    ) -> dict[Hashable, Memory]:
        """Return where the pass is to write, and promise the rest."""
        values, device = self.latest.trace.values, self.latest.runner.device
        outputs = {}
        all_stand = len(self._kept) + len(self.standing) == len(values)
        for memory in self._kept if all_stand else values:
            storage, size = storage_of(memory), values[memory].size
            if storage.is_watched() or memory in results:
                outputs[memory] = storage.write(device, size)
            else:
                promise = self.standing[memory] = functools.partial(self._values_of, memory)
                storage.with_room_for(size).pending = promise
        self._kept = list(outputs)
        return outputs

    def _values_of(self, memory: Hashable) -> Memory:
        if self._computed is None or memory not in self._computed:
            # A script that reads a second blob often reads them all: one pass serves the rest.
            rest = (x for x in self.latest.trace.values if x in self.standing)
            self._computed = self.latest.compute([memory] if self._computed is None else rest)
        return self._computed.pop(memory)
