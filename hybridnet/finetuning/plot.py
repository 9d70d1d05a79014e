"""Loss and accuracy by epoch, as an SVG file."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hybridnet.finetuning.progress import Epoch
from hybridnet.formats.names import one_line

_WIDTH, _HEIGHT = 340, 240  # Of each panel's axes.
_MARGIN = 70
_COLOURS = {"training": "#0072b2", "validation": "#d55e00"}


def write_plot(path: Path, title: str, history: Sequence[Epoch], kept: Epoch) -> None:
    width, height = 2 * _WIDTH + 3 * _MARGIN, _HEIGHT + 2 * _MARGIN
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    page = _add(svg, "g", font_family="sans-serif", font_size=13, text_anchor="middle")
    _add(page, "rect", width=width, height=height, fill="white")
    _add(page, "text", one_line(title), x=width / 2, y=26, font_size=16)
    for column, measure in enumerate(("loss", "accuracy")):
        left = _MARGIN + column * (_WIDTH + _MARGIN)
        panel = _add(page, "g", transform=f"translate({left} {_MARGIN})")
        _draw_panel(panel, measure, history, kept)
    for place, (name, colour) in enumerate([*_COLOURS.items(), ("kept epoch (dashed)", "grey")]):
        _add(page, "text", name, x=width / 2 + 120 * (place - 1), y=height - 12, fill=colour)
    ElementTree.ElementTree(svg).write(path, encoding="utf-8")


def _draw_panel(panel: Element, measure: str, history: Sequence[Epoch], kept: Epoch) -> None:
    curves = {part: [getattr(x, f"{part}_{measure}") for x in history] for part in _COLOURS}
    x_ticks = _ticks(max(history[-1].number, 1), least_step=1)
    y_ticks = _ticks(1 if measure == "accuracy" else max(map(max, curves.values())) or 1)

    def x_of(epoch: float) -> float:
        return round(_WIDTH * epoch / x_ticks[-1], 1)

    def y_of(value: float) -> float:
        return round(_HEIGHT * (1 - value / y_ticks[-1]), 1)

    _add(panel, "text", measure, x=_WIDTH / 2, y=-14, font_weight="bold")
    _add(panel, "text", "epoch", x=_WIDTH / 2, y=_HEIGHT + 36)
    for tick in x_ticks:
        _add(panel, "text", f"{tick:g}", x=x_of(tick), y=_HEIGHT + 18)
    for tick in y_ticks:
        label = f"{tick:.0%}" if measure == "accuracy" else f"{tick:g}"
        _add(panel, "line", x2=_WIDTH, y1=y_of(tick), y2=y_of(tick), stroke="#ddd")
        _add(panel, "text", label, x=-8, y=y_of(tick) + 4, text_anchor="end")
    marker = x_of(kept.number)
    _add(panel, "line", x1=marker, x2=marker, y2=_HEIGHT, stroke="grey", stroke_dasharray=4)
    for part, values in curves.items():
        points = [(x_of(x.number), y_of(value)) for x, value in zip(history, values, strict=True)]
        line = " ".join(f"{x},{y}" for x, y in points)
        _add(panel, "polyline", points=line, fill="none", stroke=_COLOURS[part], stroke_width=2)
        for x, y in points:
            _add(panel, "circle", cx=x, cy=y, r=3, fill=_COLOURS[part])


def _ticks(highest: float, least_step: float = 0) -> list[float]:
    """A few round numbers, from 0 to ``highest`` or just beyond."""
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = max(next(unit * x for x in (1, 2, 5, 10) if 6 * unit * x >= highest), least_step)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    spelt = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, spelt)
    element.text = text
    return element
