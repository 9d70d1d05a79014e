"""``python -m tests.manual.layer_table`` rewrites docs/layers.md's table from the registry."""

import re
import sys

from hybridnet.layers import HostLayer, Source
from hybridnet.layers.operators import PREFIX
from hybridnet.layers.registry import layer_types
from tests.manual.pages import ROOT

PAGE = ROOT / "docs" / "layers.md"
HEAD = "| Type | What it does | Settings | Bottoms | Tops |\n|---|---|---|---|---|\n"


def counts(allowed):
    if allowed.stop == sys.maxsize:
        return f"{allowed[0]}+"
    return f"{allowed[0]} to {allowed[-1]}" if len(allowed) > 1 else str(allowed[0])


def row(name, layer):
    summary = " ".join(layer.__doc__.split("\n\n")[0].split()).replace("``", "`").rstrip(".")
    dagger = " †" * (issubclass(layer, HostLayer) and not issubclass(layer, Source))
    settings = layer.param_field and f"`{layer.param_field}`"
    cells = name + dagger, summary, settings, counts(layer.bottom_counts), counts(layer.top_counts)
    return f"| {' | '.join(cells)} |\n"


def current_page():
    rows = [
        row(name, layer_types()[name])
        for name in sorted(layer_types(), key=str.lower)
        if layer_types()[name].__module__.startswith("hybridnet.") and not name.startswith(PREFIX)
    ]
    before, after = re.split(re.escape(HEAD) + r"(?:\|.*\n)*", PAGE.read_text(encoding="utf-8"))
    return "".join([before, HEAD, *rows, after])


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
