"""Giving each thread whole samples of a batch, for as far into a net as that pays.

A sample's blobs then stay in one core's cache, and no thread waits for another between layers.
Layers with many weights come after, since they gain more from meeting the whole batch at once.
"""

import math
from collections.abc import Iterator

import numpy as np

from hybridnet.cpu.convolution import POINTER
from hybridnet.cpu.packing import L2_FLOATS
from hybridnet.cpu.steps import Step, Steps, core, kernel
from hybridnet.graph import Graph, Value, is_variable, leaf
from hybridnet.plan.backend import Target, backend_op
from hybridnet.plan.program import Plan
from hybridnet.plan.views import Call, aligned
from hybridnet.primitives import movement
from hybridnet.primitives.convolution import conv, linear
from hybridnet.primitives.pooling import pool
from hybridnet.primitives.reduction import lrn, reduce_sum, softmax

_MOST_WEIGHTS = 4 * L2_FLOATS  # Of a layer. Each sample reads them all.
_FEWEST_VALUES = L2_FLOATS // 16  # In a sample's largest blob. Smaller ones fill tiles badly.
_MOST_IDLE = 0.1  # The share of the time that threads may wait for the last samples.

# Its operands are a batch, and the constants of the plan that is its attribute `body`.
each_sample = backend_op("each_sample")


def by_sample(graph: Graph, target: Target) -> Graph:
    x = max((x for x in graph.order if x.op is None), key=lambda x: x.size, default=None)
    batch = x.shape[0] if x and x.shape else 0
    if x is None or batch < 2 or -batch % target.threads > _MOST_IDLE * batch:
        return graph
    prefix = _longest_prefix(x, graph)
    is_large = max(value.size for value in prefix) >= batch * _FEWEST_VALUES
    if not is_large or sum(value.op is conv for value in prefix) < 2:
        return graph

    sample, last = leaf(each_sample, (1, *x.shape[1:])), prefix[-1]
    singles = {x: sample}
    for value in prefix[1:]:
        singles[value] = _for_one(value, [singles.get(y, y) for y in value.operands])
    body = Plan([sample], [singles[last]], target._replace(threads=1))
    whole = each_sample(x, *body.constants, body=body, shape=last.shape)
    return graph.rebuilt(lambda old, new: whole if old is last else new)


def _longest_prefix(x: Value, graph: Graph) -> list[Value]:
    """Return x and values that follow from it sample by sample. Only the last is read elsewhere."""
    members, length, unread = dict.fromkeys([x]), 1, 0
    for value in graph.order:
        variables = list(filter(is_variable, value.inputs))
        if not any(y in members for y in variables):
            continue
        if not (all(y in members for y in variables) and _keeps_samples_apart(value)):
            break
        unread -= sum(y is not x for y in variables)
        members[value] = None
        # A change of layout is better left to whatever reads it.
        if unread == 0 and (value.op is not movement.permuted or value in graph.outputs):
            length = len(members)
        unread += graph.readers[value]
    return list(members)[:length]


def _keeps_samples_apart(value: Value) -> bool:
    op, attributes = value.op, value.attributes
    assert op is not None
    if any(y.shape[:1] != value.shape[:1] for y in value.inputs if is_variable(y)):
        return False
    if op in (conv, linear):
        x, weights, bias, residual, slope = value.operands
        is_usual = all(map(is_variable, (x, residual or x))) and all(
            y.is_constant for y in (weights, bias, slope) if y
        )
        is_dense_layer = op is linear and math.prod(value.shape[1:-1]) == 1
        return is_usual and weights.size <= _MOST_WEIGHTS and not is_dense_layer
    if op.elementwise:
        return all(y.shape[0] == 1 for y in value.inputs if y.is_constant)
    if op in (movement.joined, reduce_sum, softmax):
        axes = attributes.get("axes") or [attributes["axis"]]
        return 0 not in axes and all(map(is_variable, value.inputs))
    if op is movement.permuted:
        return bool(attributes["order"][0] == 0)
    if op in (pool, lrn):
        return len(value.shape) == 4
    return op in (movement.reshaped, movement.stretched, movement.sliced, movement.padded)


def _for_one(value: Value, operands: list[Value]) -> Value:
    firsts = {"shape": 1, "ranges": range(1)}
    changes = {k: (x, *value.attributes[k][1:]) for k, x in firsts.items() if k in value.attributes}
    return value.replace(*operands, **changes)


@kernel(each_sample)
def _each_sample(call: Call, threads: int) -> Iterator[Step]:
    body, (x, *constants) = call.value.attributes["body"], call.operands
    steps: Steps = body.executable
    places = np.array([view.place for view in constants if view], np.intp)
    slots_at = aligned(steps.workspace_size)
    bound = core().each_sample(steps.step_list, *body.sizes, places, slots_at)
    scratch = slots_at + (3 + len(constants)) * POINTER
    yield Step(bound, call.out.shape[0], [call.out, x], scratch)
