"""Write Fashion-MNIST's images as PNG files, in a folder for each class, with a list of each part.

python examples/fashion_mnist/write_images.py OUTPUT [--source FOLDER] [--per-class N]
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
PARTS = {"train": "train", "test": "t10k"}
CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot".split()  # noqa: SIM905


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file of bytes: its rank in the fourth byte, then its shape, then its values."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def write_part(source: Path, output: Path, part: str, per_class: int | None) -> None:
    images = read_idx(source / f"{PARTS[part]}-images-idx3-ubyte.gz")
    labels = read_idx(source / f"{PARTS[part]}-labels-idx1-ubyte.gz")
    lines = []
    for label, name in enumerate(CLASSES):
        (output / part / name).mkdir(parents=True)
        for index in np.flatnonzero(labels == label)[:per_class]:
            photo = f"{part}/{name}/{index:05}.png"
            Image.fromarray(images[index]).save(output / photo)
            lines.append(f"{photo} {label}\n")
    (output / f"{part}.txt").write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("--source", type=Path, default=DEBIAN_FOLDER, help="holds the IDX files")
    parser.add_argument("--per-class", type=int, help="keep only the first so many of each class")
    args = parser.parse_args()
    for part in PARTS:
        write_part(args.source, args.output, part, args.per_class)
