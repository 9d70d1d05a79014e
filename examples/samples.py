"""The examples' command line, and the photo and the model that they use when given none."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

OUTPUT = Path("demo-output")
IMAGENET_MEAN = (103.53, 116.28, 123.675)  # Blue, green, red.


def parse_arguments(description: str, photo: str = "chelsea.png") -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photo", nargs="?", help="default: a sample from scikit-image")
    parser.add_argument("--model", help="a deploy.prototxt that takes BGR (default: ResNet-18)")
    parser.add_argument("--weights", help="its caffemodel")
    parser.add_argument("--labels", help="its class names, one a line")
    parser.add_argument("--mean", type=float, nargs=3, default=IMAGENET_MEAN, help="of B, G and R")
    parser.add_argument("--scale", type=float, default=1, help="applied after the mean")
    args = parser.parse_args()
    if bool(args.model) != bool(args.weights):
        parser.error("--model and --weights go together")
    OUTPUT.mkdir(exist_ok=True)
    args.photo = args.photo or str(sample_photo(photo))
    if not args.model:
        args.model, args.weights, args.labels = map(str, write_resnet18())
    return args


def class_name(labels: str, index: int) -> str:
    if not labels:
        return f"class {index}"
    return Path(labels).read_text(encoding="utf-8").splitlines()[index].split(",")[0]


def sample_photo(name: str) -> Path:
    package = find_spec("skimage")
    if package is None or package.origin is None:
        sys.exit("The sample photos come with scikit-image: pip install 'hybridnet[demo]'")
    return Path(package.origin).parent / "data" / name


def write_resnet18() -> "list[Path]":
    """Save the hub's ResNet-18 as an ordinary Caffe model: definition, weights and labels."""
    from hybridnet.zoo import load, load_definition

    paths = [OUTPUT / f"resnet18.{suffix}" for suffix in ("prototxt", "caffemodel", "txt")]
    net = load("resnet18")
    # It was trained on RGB divided by a deviation. Its first filters can absorb both differences.
    filters = net.params["conv1"][0].data
    filters[...] = np.flip(filters * net.recipe.scale, axis=1)
    paths[0].write_text(str(load_definition("resnet18")))
    net.save(paths[1])
    paths[2].write_text("\n".join(net.class_names), encoding="utf-8")
    return paths
