"""``hybridnet info``: a model's layers, shapes, parameters and operations."""

from argparse import Namespace

from hybridnet.cli.flags import net_options
from hybridnet.cli.table import format_shape, print_table
from hybridnet.formats.names import one_line
from hybridnet.zoo import open_model


def run(args: Namespace) -> int:
    net = open_model(args.model, args.weights, **net_options(args))
    layers = [layer for layer in net.describe() if layer.type != "Split"]
    rows = [
        (
            layer.name,
            layer.type,
            ", ".join(net.top_names[layer.name]),
            ", ".join(map(format_shape, layer.shapes)),
            f"{layer.parameters:,}" if layer.parameters else "",
            f"{layer.flops:,}" if layer.flops else "",
        )
        for layer in layers
    ]
    print_table([("layer", "type", "blob", "shape", "parameters", "FLOPs"), *rows], text_columns=4)
    parameters = sum(layer.parameters for layer in layers)
    flops = sum(layer.flops for layer in layers)
    print(
        f"\n{one_line(net.name or args.model)}: {len(layers)} layers, {parameters:,} parameters, "
        f"{flops / 1e9:,.3f} GFLOPs a pass"
    )
    return 0
