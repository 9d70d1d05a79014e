"""A solver's update."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import ONE, ZERO, Operands, device_function, float32
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.plan.views import Call
from hybridnet.primitives.descent import ADADELTA, ADAGRAD, ADAM, NESTEROV, SGD, Descent, descended


class Update(NamedTuple):
    total: int
    how: Descent


@device_function
def descend(operands: Operands, p: Update, i: int) -> None:
    (out, weights, scalars, diff, first, second), how = operands, p.how
    weight, rate, keep = weights[i], scalars[0] * how.rate_factor, how.momentum
    sign = ONE if weight > ZERO else -ONE if weight < ZERO else ZERO
    gradient = diff[i] * scalars[1] + (how.l1_decay * sign + how.l2_decay * weight)
    square = gradient * gradient
    if how.method == SGD or how.method == NESTEROV:
        history = keep * first[i] + rate * gradient
        step = history if how.method == SGD else keep * history + rate * gradient
    elif how.method == ADAM:
        history = keep * first[i] + (ONE - keep) * gradient
        second[i] = energy = how.momentum2 * second[i] + (ONE - how.momentum2) * square
        step = rate * history / (language.sqrt(energy) + how.delta)
    elif how.method == ADADELTA:
        history = keep * first[i] + (ONE - keep) * square
        direction = gradient * language.sqrt((second[i] + how.delta) / (history + how.delta))
        second[i], step = keep * second[i] + (ONE - keep) * direction * direction, rate * direction
    else:
        history = (
            first[i] + square if how.method == ADAGRAD else keep * first[i] + (ONE - keep) * square
        )
        step = rate * gradient / (language.sqrt(history) + how.delta)
    first[i], diff[i], out[i] = history, step, weight - step


@kernel(descended)
def _descend(call: Call, setting: Setting) -> Iterator[Launch]:
    method, *numbers = call.value.attributes["how"]
    parameters = Update(call.value.size, Descent(method, *map(float32, numbers)))  # type: ignore[arg-type]
    yield setting.for_each(descend, [call.out, *call.operands], parameters)
