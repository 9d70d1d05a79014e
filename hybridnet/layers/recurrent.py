"""Recurrent layers, unrolled over their steps. Sequences are (steps, batch, ...)."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from hybridnet.blob import Blob
from hybridnet.graph import Value
from hybridnet.layers.base import THREE, TWO, Diffs, Gradients, GraphLayer
from hybridnet.layers.registry import register_layer
from hybridnet.limits import UNROLLED_STEPS, check_count
from hybridnet.primitives.convolution import multiply_transposed
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import scale_shift, sigmoid, tanh
from hybridnet.primitives.movement import concat, reshape, take
from hybridnet.tensor import Shape


def _lstm_unit(cell: Value, gates: Value, continues: Value) -> list[Value]:
    """Return the output and the new cell."""
    size = cell.shape[2]
    i, f, o, g = (take(gates, {2: range(n * size, (n + 1) * size)}) for n in range(4))
    remembered = scale_shift(scale_shift(sigmoid(f), continues), cell)
    cell = scale_shift(sigmoid(i), tanh(g), remembered)
    return [scale_shift(sigmoid(o), tanh(cell)), cell]


@register_layer("LSTMUnit")
class LSTMUnit(GraphLayer):
    """One step of an LSTM: from the cell, the gates' inputs and ``cont`` to the cell and output."""

    bottom_counts, top_counts = THREE, TWO
    passive_bottoms = (2,)

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        cell, gates, continues = shapes = [x.shape for x in bottom]
        fits = len(cell) == 3 and cell[0] == 1 and gates == (*cell[:2], 4 * cell[2])
        require(
            fits and continues == cell[:2], f"it takes (1, N, D), (1, N, 4D), (1, N), not {shapes}."
        )
        return _lstm_unit(bottom[0], bottom[1], reshape(bottom[2], (*continues, 1)))[::-1]


class _Recurrent(GraphLayer):
    """The bottoms are the inputs, ``cont``, perhaps a static input, and perhaps the first state."""

    param_field = "recurrent_param"
    bottom_counts, top_counts = range(2, 6), range(1, 4)
    gate_count: ClassVar[int]
    state_count: ClassVar[int]

    def setup(self, bottom: Sequence[Shape]) -> None:
        size, exposed = self.param.num_output, self.state_count * self.param.expose_hidden
        self.check(size, "num_output must be set, and above 0.")
        self._has_static = len(bottom) - exposed == 3
        fits = len(bottom) - exposed in (2, 3) and len(self.top_names) == 1 + exposed
        self.check(
            fits, f"it takes {2 + exposed} or {3 + exposed} bottoms and {1 + exposed} top(s)."
        )
        self.add_matrix(self.gate_count * size, math.prod(bottom[0][2:]))
        self.add_weight((self.gate_count * size,), self.param.bias_filler)
        if self._has_static:
            self.add_matrix(self.gate_count * size, math.prod(bottom[2][1:]))
        self.add_matrix(self.gate_count * size, size)
        self.state = [Blob.zeros(()) for _ in range(self.state_count - exposed)]

    def add_matrix(self, *shape: int) -> None:
        self.add_weight(shape, self.param.weight_filler)

    def state_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        return [(1, *bottom[0][1:2], self.param.num_output)] * len(self.state)

    @abstractmethod
    def step(self, gates: Value, state: Sequence[Value], continues: Value) -> list[Value]:
        """Return the next state, the hidden values first."""

    def output(self, hidden: Value) -> Value:
        return hidden

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        (x, continues), state = bottom[:2], list(bottom[2 + self._has_static :])
        fits = len(x.shape) >= 2 and x.shape[0] and continues.shape == x.shape[:2]
        require(fits, f"it takes (T, N, ...) and (T, N), not {x.shape} and {continues.shape}.")
        steps, batch = continues.shape
        check_count(steps, UNROLLED_STEPS, "time steps")
        wanted = (1, batch, self.param.num_output)
        require(all(y.shape == wanted for y in state), f"its first state must be {wanted}.")

        weights = self.weights
        inputs = multiply_transposed(
            reshape(x, (steps, batch, math.prod(x.shape[2:]))), *weights[:2]
        )
        if self._has_static:
            static = bottom[2]
            require(
                static.shape[:1] == (batch,),
                f"its static input {static.shape} is not ({batch}, ...).",
            )
            static = reshape(static, (1, batch, math.prod(static.shape[1:])))
            inputs = scale_shift(inputs, 1, multiply_transposed(static, weights[2]))
        continues, hidden = reshape(continues, (steps, batch, 1)), []
        for now in ({0: range(t, t + 1)} for t in range(steps)):
            carried = scale_shift(state[0], take(continues, now))
            recurrent = multiply_transposed(carried, weights[2 + self._has_static])
            state = self.step(
                scale_shift(recurrent, 1, take(inputs, now)), state, take(continues, now)
            )
            hidden.append(state[0])
        return [self.output(concat(hidden, 0)), *state]

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        """As in Caffe, no gradient crosses from one pass's state to another's."""
        passive = {bottom[1], *bottom[2 + self._has_static :]}
        return {
            x: dx for x, dx in super().backward(bottom, top, diffs[:1]).items() if x not in passive
        }


@register_layer("LSTM")
class LSTM(_Recurrent):
    """Long short-term memory, with its gates in the order input, forget, output, cell."""

    gate_count, state_count = 4, 2

    def step(self, gates: Value, state: Sequence[Value], continues: Value) -> list[Value]:
        return _lstm_unit(state[1], gates, continues)


@register_layer("RNN")
class RNN(_Recurrent):
    """A tanh recurrence, and a dense tanh layer on its hidden values."""

    gate_count = state_count = 1

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        self.add_matrix(self.param.num_output, self.param.num_output)
        self.add_weight((self.param.num_output,), self.param.bias_filler)

    def step(self, gates: Value, state: Sequence[Value], continues: Value) -> list[Value]:
        return [tanh(gates)]

    def output(self, hidden: Value) -> Value:
        return tanh(multiply_transposed(hidden, *self.weights[-2:]))
