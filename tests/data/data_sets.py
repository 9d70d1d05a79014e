"""Small data sets in the working folder, and nets that read them."""

from pathlib import Path

import h5py
import numpy as np
from google.protobuf import text_format
from PIL import Image

import hybridnet as hn
from hybridnet.formats import schema
from hybridnet.formats.database import create_database

COUNT = 7
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 3, 6, 8), np.uint8)  # Blue first.
CLASSIFIER = """
layer { name: "score" type: "InnerProduct" bottom: "data" top: "score"
        inner_product_param { num_output: 7 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""


def write_all():
    """Write PIXELS, labelled by position, as photos with a list, as an LMDB and as HDF5."""
    Path("in").mkdir()
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels[::-1].transpose(1, 2, 0)).save(f"in/photo {index}.png")
    Path("list.txt").write_text("".join(f"photo {i}.png {i}\n" for i in range(COUNT)))
    write_database("db", [hn.io.array_to_datum(x, label) for label, x in enumerate(PIXELS)])
    for name, rows in (("a.h5", slice(3)), ("b c.h5", slice(3, None))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = PIXELS[rows], np.arange(COUNT)[rows]
    Path("h5.txt").write_bytes(b"a.h5\r\n\r\nb c.h5\r\n")


def write_database(name, datums):
    with create_database(Path(name)) as writer:
        for index, datum in enumerate(datums):
            writer.put(f"{index:03}", datum)


def source(kind, settings="", transform=None, batch=3):
    param = {
        "Data": 'data_param { source: "db" backend: LMDB',
        "ImageData": 'image_data_param { source: "list.txt" root_folder: "in/"',
        "HDF5Data": 'hdf5_data_param { source: "h5.txt"',
    }[kind]
    transform = f"transform_param {{ {transform} }}" if transform else ""
    return f"""layer {{ name: "feed" type: "{kind}" top: "data" top: "label" {transform}
                        {param} batch_size: {batch} {settings} }} }}"""


def net_of(text, phase=hn.TRAIN):
    return hn.Net(text_format.Parse(text, schema.NetParameter()), phase)


def batches(net, count):
    """Return the data and the labels of that many passes, joined."""
    passes = [{name: x.copy() for name, x in net.forward().items()} for _ in range(count)]
    return [np.concatenate([x[name] for x in passes]) for name in ("data", "label")]
