"""Recording each layer on its own, at any sizes of the net's inputs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from hybridnet.errors import HybridnetError
from hybridnet.graph import Value, leaf
from hybridnet.layers import GraphLayer, HostLayer, Layer
from hybridnet.layers.detection import DetectionOutput, PriorBox
from hybridnet.layers.proposal import Proposal
from hybridnet.layers.selection import Filter
from hybridnet.net.route import Route
from hybridnet.tensor import Shape

# The axis of these layers' tops whose size depends on the values.
ROW_AXES: dict[type[Layer], int] = {DetectionOutput: 2, Filter: 0, Proposal: 0}


class Bottom(NamedTuple):
    """What a leaf stands for."""

    number: int


class State(NamedTuple):
    number: int


class Recording(NamedTuple):
    bottoms: list[Value]
    tops: list[Value]


class Walk(NamedTuple):
    """The net at one set of sizes, as far as its layers accept them."""

    inputs: Mapping[str, Shape]
    shapes: dict[str, Shape]  # Of each blob, in the end.
    recordings: dict[Layer, Recording]
    obstacle: tuple[Layer, str] | None


class Recorder:
    def __init__(self, route: Route, given: Mapping[str, Shape]) -> None:
        self.route, self.given = route, {name: given[name] for name in route.feeds}
        self._recordings: dict[tuple[Layer, tuple[Shape, ...]], Recording] = {}

    def walk(self, inputs: Mapping[str, Shape], rows: int = 1) -> Walk:
        """``rows`` is the number of detections and the like, which only a pass could tell."""
        shapes = dict(inputs)
        recordings: dict[Layer, Recording] = {}
        for layer in self.route.layers:
            key = layer, tuple([shapes[name] for name in layer.bottom_names])
            try:
                if key not in self._recordings:
                    self._recordings[key] = _record(*key)
            except HybridnetError as error:
                return Walk(inputs, shapes, recordings, (layer, str(error)))
            recordings[layer], axis = self._recordings[key], ROW_AXES.get(type(layer))
            for name, top in zip(layer.top_names, recordings[layer].tops, strict=True):
                shapes[name] = top.shape
                if axis is not None:
                    shapes[name] = (*top.shape[:axis], rows, *top.shape[axis + 1 :])
            if axis is not None and rows > 1:
                rows += 1  # Layers' counts are unrelated.
        return Walk(inputs, shapes, recordings, None)


def _record(layer: Layer, shapes: tuple[Shape, ...]) -> Recording:
    bottoms = [leaf(Bottom(index), shape) for index, shape in enumerate(shapes)]
    if isinstance(layer, PriorBox):  # Its boxes take long to compute, and its rule needs none.
        count = math.prod(shapes[0][2:]) * len(layer.box_sizes())
        return Recording(bottoms, [leaf(layer.top_names[0], (1, 2, 4 * count))])
    if isinstance(layer, GraphLayer):
        state = [leaf(State(i), shape) for i, shape in enumerate(layer.state_shapes(shapes))]
        return Recording(bottoms, layer.record([*bottoms, *state])[: len(layer.top_names)])
    assert isinstance(layer, HostLayer)
    tops = zip(layer.top_names, layer.top_shapes(shapes), strict=True)
    return Recording(bottoms, [leaf(name, shape) for name, shape in tops])
