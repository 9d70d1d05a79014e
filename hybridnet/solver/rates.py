"""Learning-rate policies."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from hybridnet.formats import schema


class Policy(NamedTuple):
    fields: tuple[str, ...]  # That must be set.
    factor: Callable[[schema.Message, int], float]  # Of base_lr, at an iteration.


def drops_so_far(param: schema.Message, iteration: int) -> int:
    if param.lr_policy == "step":
        return int(iteration // param.stepsize)
    # An iteration drops the rate at most once, so a value out of order waits for its turn.
    drops = accumulate(param.stepvalue, lambda last, value: max(value, last + 1))
    return sum(x <= iteration for x in drops) if param.lr_policy == "multistep" else 0


POLICIES = {
    "fixed": Policy((), lambda p, i: 1),
    "step": Policy(("gamma", "stepsize"), lambda p, i: p.gamma ** drops_so_far(p, i)),
    "multistep": Policy(("gamma",), lambda p, i: p.gamma ** drops_so_far(p, i)),
    "exp": Policy(("gamma",), lambda p, i: p.gamma**i),
    "inv": Policy(("gamma", "power"), lambda p, i: (1 + p.gamma * i) ** -p.power),
    "poly": Policy(("power", "max_iter"), lambda p, i: max(1 - i / p.max_iter, 0) ** p.power),
    "sigmoid": Policy(
        ("gamma", "stepsize"), lambda p, i: (1 + math.tanh(p.gamma * (i - p.stepsize) / 2)) / 2
    ),
}


def learning_rate(param: schema.Message, iteration: int) -> float:
    try:
        return float(param.base_lr * POLICIES[param.lr_policy].factor(param, iteration))
    except OverflowError:  # The loss will tell.
        return math.inf
