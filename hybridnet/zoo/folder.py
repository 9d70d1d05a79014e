"""A model folder: a classifier, with all that it takes to use it on photos."""

import json
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from hybridnet.errors import HybridnetError, ModelError
from hybridnet.formats import schema
from hybridnet.formats.image_list import read_class_names
from hybridnet.formats.mean import read_mean
from hybridnet.formats.names import quote
from hybridnet.formats.text import read_json
from hybridnet.net import Net
from hybridnet.preprocess import recipe_for
from hybridnet.preprocess.recipe import image_size

DEFINITION = "deploy.prototxt"
WEIGHTS = "weights.caffemodel"
CLASSES = "classes.txt"
RECIPE = "preprocessing.json"
_IMAGES = {"mean": "mean.npy", "scale": "scale.npy"}  # For those with a value for each pixel.
FILES = (DEFINITION, WEIGHTS, CLASSES, RECIPE, *_IMAGES.values())


def write_model(folder: Path, definition: schema.Message, net: Net) -> None:
    """Write a net that has a recipe and class names."""
    assert net.recipe and net.class_names
    record = net.recipe.record()
    for part, file in _IMAGES.items():
        if image_size(values := getattr(net.recipe, part)):
            np.save(folder / file, values)
            record[part] = file
    (folder / RECIPE).write_text(json.dumps(record, indent=2) + "\n", "utf-8")
    (folder / CLASSES).write_text("".join(f"{quote(name)}\n" for name in net.class_names), "utf-8")
    (folder / DEFINITION).write_text(text_format.MessageToString(definition), "utf-8")
    net.save(folder / WEIGHTS)


def read_photo_settings(folder: Path, net: Net) -> None:
    """Give the folder's net its recipe and class names."""
    content = read_json(folder / RECIPE, "a recipe")
    try:
        record = dict(content)
        for part, file in _IMAGES.items():
            if record.get(part) == file:
                record[part] = read_mean(folder / file)
        net.recipe = recipe_for(net, net.feeds[0], **record)
    except (HybridnetError, ValueError, TypeError) as error:
        raise ModelError(f"{folder / RECIPE}: {error}") from None
    net.class_names = read_class_names(folder / CLASSES)
