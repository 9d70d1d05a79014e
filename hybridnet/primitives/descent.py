"""A solver's whole update of one blob, as one op."""

from typing import NamedTuple

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.primitives.declaring import op, require
from hybridnet.tensor import Shape

METHODS = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")
SGD, NESTEROV, ADAGRAD, RMSPROP, ADADELTA, ADAM = range(len(METHODS))


class Descent(NamedTuple):
    method: int
    rate_factor: float
    l1_decay: float
    l2_decay: float
    momentum: float  # What the first history keeps of itself.
    momentum2: float
    delta: float


def history_count(method: int) -> int:
    return 2 if method in (ADADELTA, ADAM) else 1


def _descended(weights: Shape, scalars: Shape, *others: Shape | None, how: Descent) -> Shape:
    fit = scalars == (2,) and others == ((weights,) * (1 + history_count(how.method)) + (None,))[:3]
    require(fit, f"{others} are not the diff and histories of {weights}.")
    return weights


@op(_descended, mutates=True, overwrites=0)
def descended(
    weights: Array, scalars: Array, diff: Array, first: Array, second: Array, *, how: Descent
) -> Array:
    """Return the new weights, advance the histories, and leave the step in the diff.

    The scalars are the learning rate and a factor for the diff.
    """
    rate, keep = scalars[0] * how.rate_factor, how.momentum
    gradient = diff * scalars[1] + how.l2_decay * weights + how.l1_decay * np.sign(weights)
    if how.method in (SGD, NESTEROV):
        first[...] = keep * first + rate * gradient
        diff[...] = first if how.method == SGD else keep * first + rate * gradient
    elif how.method == ADAM:
        first[...] = keep * first + (1 - keep) * gradient
        second[...] = how.momentum2 * second + (1 - how.momentum2) * gradient**2
        diff[...] = rate * first / (np.sqrt(second) + how.delta)
    elif how.method == ADADELTA:
        first[...] = keep * first + (1 - keep) * gradient**2
        direction = gradient * np.sqrt((second + how.delta) / (first + how.delta))
        second[...] = keep * second + (1 - keep) * direction**2
        diff[...] = rate * direction
    else:
        first += (1 - keep) * (gradient**2 - first) if how.method == RMSPROP else gradient**2
        diff[...] = rate * gradient / (np.sqrt(first) + how.delta)
    return np.asarray(weights - diff)
