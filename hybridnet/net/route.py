"""The way that a pass takes through a net: which layers, cut into stages between host layers."""

import itertools
from collections.abc import Container, Iterable, Sequence

from hybridnet.errors import ModelError
from hybridnet.layers import HostLayer, Layer, Source
from hybridnet.net.structure import Place, Structure


class Stage:
    """Consecutive graph layers, which one plan can run."""

    def __init__(self, structure: Structure, layers: Sequence[Layer], read_later: Container[str]):
        self.layers = layers
        self.given: list[str] = []  # The blobs whose shapes come from outside.
        tops: set[str] = set()
        for layer in layers:
            self.given += [name for name in layer.bottom_names if name not in tops]
            tops.update(layer.top_names)
        written = {
            structure.memory_of[name]
            for layer in layers
            if not layer.shares_memory
            for name in layer.top_names
        }
        # The memories that it writes, and that the caller or the rest of the pass reads.
        self.results = sorted(memory for memory in written if memory in read_later)


class Route:
    def __init__(self, structure: Structure, layers: Sequence[Layer], outputs: Sequence[str]):
        structure.check_blobs(outputs)
        self.layers, self.outputs = layers, outputs
        read = set(outputs).union(*(layer.bottom_names for layer in layers))
        self.feeds = [name for name in structure.feeds if name in read]

        self.steps: list[Stage | HostLayer] = []
        read_later = {structure.memory_of[name] for name in outputs}
        for run in reversed(runs_of(layer for layer in layers if layer.type != "Input")):
            step = run[0] if isinstance(run[0], HostLayer) else Stage(structure, run, read_later)
            self.steps.append(step)
            read_later.update(structure.memory_of[x] for layer in run for x in layer.bottom_names)
        self.steps.reverse()


def runs_of(layers: Iterable[Layer]) -> list[list[Layer]]:
    """Group consecutive graph layers. Each host layer stands alone."""
    groups = itertools.groupby(layers, lambda x: x if isinstance(x, HostLayer) else None)
    return [list(group) for _, group in groups]


def route_between(
    structure: Structure, start: Place, end: Place, more_outputs: Sequence[str]
) -> Route:
    """Take every layer from ``start`` to ``end``."""
    layers = structure.between(start, end)
    outputs = structure.outputs if end is None else layers[-1].top_names
    return Route(structure, layers, [*outputs, *more_outputs])


def route_to(structure: Structure, outputs: Sequence[str] | None, end: str | None) -> Route:
    """Take only the layers that the outputs need, and none past ``end``; no source among them."""
    layers = structure.between(None, end)
    if outputs is None:
        computed = [name for name in structure.outputs if name not in structure.feeds]
        outputs = (computed or structure.outputs) if end is None else layers[-1].top_names
    structure.check_blobs(outputs)
    if late := set(outputs).difference(*(layer.top_names for layer in layers)):
        raise ModelError(f"The blob {min(late)!r} is not computed until after layer {end!r}.")
    needed = [x for x in structure.needed_for(layers, outputs) if not isinstance(x, Source)]
    return Route(structure, needed, outputs)
