"""Classify a few sample photos with the default model, and write their features."""

import shlex
import shutil
import sys
from pathlib import Path

from hybridnet.cli import main

from samples import OUTPUT, sample_photo

SAMPLES = ("chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def copy_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in SAMPLES:
        shutil.copy2(sample_photo(name), folder)


def hybridnet(*arguments: str) -> None:
    print(f"\n$ hybridnet {shlex.join(arguments)}", flush=True)
    if status := main(arguments):
        sys.exit(status)


if __name__ == "__main__":
    photos = OUTPUT / "photos"
    copy_samples(photos)
    hybridnet("classify", str(photos), "--top", "3")
    hybridnet("extract", str(photos), "-o", str(OUTPUT / "features.npy"), "--overwrite")
