"""Refusing a SolverParameter that would fail, or do nothing, only after hours."""

import math

from hybridnet.errors import ModelError, did_you_mean
from hybridnet.formats import schema
from hybridnet.primitives.descent import METHODS
from hybridnet.solver.rates import POLICIES

_NOT_NEGATIVE = ("base_lr", "display", "max_iter", "snapshot", "test_interval", "weight_decay")
_AT_LEAST = dict.fromkeys(_NOT_NEGATIVE, 0) | {"average_loss": 1, "iter_size": 1}


def _check(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def method_of(param: schema.Message) -> str:
    return METHODS[param.solver_type] if param.HasField("solver_type") else str(param.type)


def spell_type(param: schema.Message) -> None:
    """Replace the old field ``solver_type``."""
    if param.HasField("solver_type"):
        _check(not param.HasField("type"), "give type or solver_type, not both.")
        param.type = method_of(param)
        param.ClearField("solver_type")


def settle(param: schema.Message, method: str | None) -> None:
    """Check the settings, after putting any ``method`` in place of their type."""
    spell_type(param)
    param.type = method or param.type
    _check(
        param.type in METHODS,
        f"there is no solver type {param.type!r}.{did_you_mean(param.type, METHODS)}",
    )
    _check(param.HasField("base_lr"), "base_lr must be set.")
    for field, value in param.ListFields():
        _check(not isinstance(value, float) or math.isfinite(value), f"{field.name} is {value}.")
        if (least := _AT_LEAST.get(field.name)) is not None:
            _check(value >= least, f"{field.name} must be {least} or more.")
    for name in ("momentum", "momentum2", "rms_decay"):
        _check(0 <= getattr(param, name) < 1, f"{name} must be from 0 to below 1.")
    _check(
        not param.momentum or param.type not in ("AdaGrad", "RMSProp"),
        f"{param.type} takes no momentum.",
    )
    _check(param.regularization_type in ("L1", "L2"), 'regularization_type must be "L1" or "L2".')
    _check(min(param.test_iter, default=1) > 0, "test_iter must be 1 or more.")
    _check_policy(param)


def _check_policy(param: schema.Message) -> None:
    name = param.lr_policy
    hint = did_you_mean(name, POLICIES) or f" Choose from {', '.join(POLICIES)}."
    _check(
        name in POLICIES,
        f"there is no lr_policy {name!r}.{hint}" if name else f"lr_policy must be set.{hint}",
    )
    for field in POLICIES[name].fields:
        _check(param.HasField(field), f"lr_policy {name!r} needs {field}.")
    _check(
        name != "multistep" or param.stepvalue or not param.stepsize,
        "lr_policy 'multistep' needs stepvalue, not stepsize.",
    )
    _check(name != "step" or param.stepsize > 0, "stepsize must be 1 or more.")
    _check(
        name != "poly" or (param.max_iter and param.power >= 0),
        "lr_policy 'poly' needs a max_iter above 0, and a power of 0 or more.",
    )
    _check(name == "sigmoid" or param.gamma >= 0, "gamma must be 0 or more.")
