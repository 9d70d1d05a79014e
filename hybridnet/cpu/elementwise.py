"""Steps for ``elementwise.pxi``, and joining element-wise ops into the chains that it runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hybridnet.cpu.packing import L2_FLOATS
from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES, walk
from hybridnet.graph import Value, count_readers, in_order, is_variable, rebuild
from hybridnet.plan.backend import backend_op
from hybridnet.plan.schedule import Call, aligned
from hybridnet.primitives import registry

chain = backend_op("chain", elementwise=True, overwrites=0)


class Link(NamedTuple):
    """See the struct of this name."""

    formula: str
    attributes: tuple[tuple[str, float], ...]
    places: tuple[int, ...]

    @classmethod
    def of(cls, value: Value, *places: int) -> "Link":
        assert value.op is not None
        return cls(value.op.name, tuple(value.attributes.items()), (*places, -1, -1)[:4])


def in_chains(outputs: Sequence[Value]) -> list[Value]:
    order = [value for value in in_order(outputs, is_variable) if is_variable(value)]
    readers = count_readers(order, outputs)
    chains: dict[Value, list[Value]] = {}  # By their last op.
    linked: set[Value] = set()
    for value in reversed(order):
        if _is_elementwise(value) and value not in linked:
            chains[value] = _chain_ending_in(value, readers)
            linked.update(chains[value])
    new: dict[Value, Value] = {}

    def change(old: Value, value: Value) -> Value:
        if len(members := chains.get(old, [])) > 1:
            inputs = sorted(_inputs_of(members), key=lambda x: x.shape != old.shape)
            operands = [new.get(x, x) for x in inputs]
            value = chain(*operands, links=_links(members, inputs), shape=old.shape)
        new[old] = value
        return value

    return rebuild(order, outputs, change)


def _is_elementwise(value: Value) -> bool:
    return value.op is not None and value.op.elementwise and is_variable(value)


def _inputs_of(members: Sequence[Value]) -> list[Value]:
    return list(dict.fromkeys(x for value in members for x in value.inputs if x not in members))


def _chain_ending_in(last: Value, readers: Counter[Value]) -> list[Value]:
    """Take in each op of the same shape that only the chain reads, while there is room."""
    members = [last]
    while len(members) < core().max_links:
        uses = count_readers(members, [])
        for x in _inputs_of(members):
            is_private = _is_elementwise(x) and x.shape == last.shape and uses[x] == readers[x]
            if is_private and len(_inputs_of([x, *members])) < core().max_operands:
                members.insert(0, x)
                break
        else:
            break
    return members


def _links(members: Sequence[Value], inputs: Sequence[Value]) -> tuple[Link, ...]:
    places: dict[Value | None, int] = {None: -1} | {x: i for i, x in enumerate(inputs, 1)}
    blocks = range(core().max_operands, core().max_operands + len(members))
    links = []
    for index, value in enumerate(members, 1):
        needed = {places.get(x) for later in members[index:] for x in later.inputs}
        places[value] = min(set(blocks) - needed) if index < len(members) else 0
        links.append(Link.of(value, places[value], *(places[x] for x in value.operands)))
    return tuple(links)


@kernel(chain, *(op for op in registry.values() if op.elementwise))
def _chain(call: Call, threads: int) -> Iterator[Step]:
    places = [-1 if x is None else i for i, x in enumerate(call.operands, 1)]
    links = call.value.attributes.get("links") or [Link.of(call.value, 0, *places)]
    blocks = max(0, *(link.places[0] + 1 - core().max_operands for link in links))
    axes, items = walk(call.out, call.operands, ITEM_VALUES // 4 if blocks else ITEM_VALUES)
    size, operands = aligned(axes[0][1] * axes[1][1]), [call.out, *call.operands]
    streams = [i for i, x in enumerate(operands) if x and x.size == call.out.size and x.is_dense]
    streams = streams if blocks and call.out.size > L2_FLOATS // 4 else []
    fetches = ((streams[i :: len(links)] * 2 or [-1, -1])[:2] for i in reversed(range(len(links))))
    bound = core().chain(axes, size, [(*link, x) for link, x in zip(links, fetches, strict=True)])
    yield Step(bound, items, operands, blocks * size)
