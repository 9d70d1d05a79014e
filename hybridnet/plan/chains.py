"""Joining element-wise ops into chains, so that what passes between them never reaches memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hybridnet.graph import Graph, Op, Value, count_readers, is_variable
from hybridnet.plan.backend import backend_op

MOST_LINKS, MOST_INPUTS = 16, 7

chain = backend_op("chain", elementwise=True, writes_pitched=True, overwrites=0)


class Link(NamedTuple):
    op: Op
    attributes: tuple[tuple[str, float], ...]
    # For x, y and z: a place among the chain's operands and then its links, or None.
    sources: tuple[int | None, ...]


def links_of(value: Value) -> tuple[Link, ...]:
    """A lone element-wise op is a chain of one, on its ``inputs``."""
    return value.attributes["links"] if value.op is chain else _links([value], value.inputs)


def in_chains(graph: Graph) -> Graph:
    chains: dict[Value, list[Value]] = {}  # By their last op.
    linked: set[Value] = set()
    for value in reversed(graph.order):
        if _is_elementwise(value) and value not in linked:
            chains[value] = _chain_ending_in(value, graph.readers)
            linked.update(chains[value])
    new: dict[Value, Value] = {}

    def change(old: Value, value: Value) -> Value:
        if len(members := chains.get(old, [])) > 1:
            inputs = sorted(_inputs_of(members), key=lambda x: x.shape != old.shape)
            operands = [new.get(x, x) for x in inputs]
            value = chain(*operands, links=_links(members, inputs), shape=old.shape)
        new[old] = value
        return value

    return graph.rebuilt(change) if len(linked) > len(chains) else graph


def _is_elementwise(value: Value) -> bool:
    return value.op is not None and value.op.elementwise and is_variable(value)


def _inputs_of(members: Sequence[Value]) -> list[Value]:
    return list(dict.fromkeys(x for value in members for x in value.inputs if x not in members))


def _chain_ending_in(last: Value, readers: Mapping[Value, int]) -> list[Value]:
    """Take in each op of the same shape that only the chain reads, while there is room."""
    members = [last]
    while len(members) < MOST_LINKS:
        uses = count_readers(members, [])
        for x in _inputs_of(members):
            is_private = _is_elementwise(x) and x.shape == last.shape and uses[x] == readers[x]
            if is_private and len(_inputs_of([x, *members])) <= MOST_INPUTS:
                members.insert(0, x)
                break
        else:
            break
    return members


def _links(members: Sequence[Value], inputs: Sequence[Value]) -> tuple[Link, ...]:
    places: dict[Value | None, int] = {x: i for i, x in enumerate([*inputs, *members])}
    return tuple(
        Link(
            x.op, tuple(x.attributes.items()), tuple(map(places.get, (*x.operands, None, None)[:3]))
        )
        for x in members
        if x.op is not None
    )
