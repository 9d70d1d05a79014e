"""Labelled photos, from a folder for each class or from a list."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hybridnet.errors import HybridnetError, ImageError
from hybridnet.features import Extractor
from hybridnet.finetuning.progress import progress_bar
from hybridnet.formats.image_list import find_images, read_image_list
from hybridnet.formats.labelled_list import class_number, how_to_write
from hybridnet.formats.names import explain, quote, why_missing
from hybridnet.layers.prefetch import epoch_order
from hybridnet.zoo.folder import RECIPE

Classes = dict[str, list[str]]  # The photos of each class, in the order of the net's outputs.


class Example(NamedTuple):
    photo: str
    label: int


def find_classes(source: Path, output: Path | None = None) -> Classes:
    """An empty folder that is there to hold the ``output`` is no class."""
    classes = _from_folders(source) if source.is_dir() else _from_list(source)
    for name in [name for name, photos in classes.items() if not photos]:
        if output and output.resolve().is_relative_to((source / name).resolve()):
            del classes[name]
    if len(classes) < 2:
        raise HybridnetError(
            f"{source} has {len(classes)} class(es), and a classifier needs two or more. Give a "
            "folder that holds a folder for each class, or a list with lines like: photo.jpg cat"
        )
    return classes


def drop_unusable(classes: Classes, extractor: Extractor) -> tuple[Classes, list[str]]:
    """Preprocess every photo once. Return those that can be used, and why the others cannot."""
    usable: Classes = {name: [] for name in classes}
    skipped = []
    with progress_bar("checking photos", sum(map(len, classes.values()))) as bar:
        for name, photos in classes.items():
            with closing(extractor.inputs(photos)) as inputs:
                for photo, (_, outcome) in zip(photos, inputs, strict=True):
                    if isinstance(outcome, Exception):
                        skipped.append(explain(outcome))
                    else:
                        usable[name].append(photo)
                    bar.update()
            if not usable[name]:
                cause = f": {skipped[-1]}" if photos else ""
                raise ImageError(f"the class {name!r} has no usable photo{cause}")
    return usable, skipped


def split(classes: Classes, share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Return examples for training and for validation. A class's only photo is for training."""
    training: list[Example] = []
    validation: list[Example] = []
    for label, photos in enumerate(classes.values()):
        examples = [Example(photos[i], label) for i in epoch_order(len(photos), True, seed, label)]
        held_out = min(max(round(share * len(photos)), 1), len(photos) - 1)
        validation += examples[:held_out]
        training += examples[held_out:]
    if not validation:
        raise HybridnetError("every class has just one photo, which leaves none for validation")
    return training, validation


def _from_folders(source: Path) -> Classes:
    folders = (x for x in sorted(source.iterdir()) if x.is_dir() and not x.name.startswith("."))
    # Neither an earlier result nor the litter of a Mac's archive is a class.
    return {
        folder.name: find_images([folder])
        for folder in folders
        if folder.name != "__MACOSX" and not (folder / RECIPE).exists()
    }


def _from_list(source: Path) -> Classes:
    photos, entries = find_images([source]), list(read_image_list(source))
    if photos == [str(source)]:
        raise HybridnetError(f"{source} is neither a folder nor a list (.txt, .csv, .tsv)")
    names, order = _class_names([_tidied(x.label) for x in entries])
    # Each photo counts once, or it could be both trained on and held out.
    listed: dict[str, tuple[str, str]] = {}
    for photo, name, entry in zip(photos, names, entries, strict=True):
        place = f"{source}:{entry.line}"
        if not name:
            raise HybridnetError(f"{place}: it has no label. {how_to_write('cat')}")
        if "\t" in entry.label:
            raise HybridnetError(f"{place}: it has more than two columns. Keep photo and label")
        if not os.path.isfile(photo):  # noqa: PTH113 - Path interns each name.
            raise ImageError(f"{place}: there is no image {photo!r}{why_missing(photo)}")
        _, earlier = listed.setdefault(os.path.realpath(photo), (photo, name))
        if earlier != name:
            raise HybridnetError(f"{place}: {quote(photo)} is both {earlier!r} and {name!r}")
    members = defaultdict(list)
    for photo, name in listed.values():
        members[name].append(photo)
    return {name: members[name] for name in order}


def _tidied(label: str) -> str:
    """Labels that look the same are one class, whichever accents and spaces were typed."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def _class_names(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return each label's class, and the classes in order: by value, if all are numbers."""
    numbers = [number for number in map(class_number, labels) if number is not None]
    if len(numbers) < len(labels):
        return list(labels), sorted(set(labels))
    return list(map(str, numbers)), list(map(str, sorted(set(numbers))))
