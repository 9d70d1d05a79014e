import io

import lmdb
import pytest
from google.protobuf import text_format
from PIL import Image

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.sources import image_shape

DATA = 'type: "Data" data_param { source: "db" backend: LMDB } '


def shape(folder, text):
    spec = text_format.Parse(f'name: "feed" {text}', schema.LayerParameter())
    return image_shape(spec, folder / "net.prototxt")


def encoded_grey():
    file = io.BytesIO()
    Image.new("L", (7, 5)).save(file, "PNG")
    return schema.Datum(data=file.getvalue(), encoded=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (DATA + "transform_param { crop_size: 9 mean_value: [1, 2, 3] }", (3, 9, 9)),
        (DATA + "transform_param { crop_size: 9 force_gray: true }", (1, 9, 9)),
        (DATA + 'transform_param { crop_size: 9 mean_file: "gone" }', (3, 9, 9)),
        ('type: "ImageData" image_data_param { new_height: 4 new_width: 6 }', (3, 4, 6)),
    ],
)
def test_definition_settles_the_shape_without_data(tmp_path, text, expected):
    assert shape(tmp_path, text) == expected


def test_mean_file_gives_the_shape(tmp_path):
    mean = schema.BlobProto(num=1, channels=1, height=2, width=3, data=range(6))
    (tmp_path / "mean.binaryproto").write_bytes(mean.SerializeToString())
    assert shape(tmp_path, DATA + 'transform_param { mean_file: "mean.binaryproto" }') == (1, 2, 3)


@pytest.mark.parametrize(
    "datum", [schema.Datum(channels=1, height=5, width=7, data=bytes(35)), encoded_grey()]
)
def test_first_record_gives_the_shape(tmp_path, datum):
    with lmdb.open(str(tmp_path / "db")) as database, database.begin(write=True) as transaction:
        transaction.put(b"0", datum.SerializeToString())
    assert shape(tmp_path, DATA) == (1, 5, 7)
    assert shape(tmp_path, DATA + "transform_param { crop_size: 4 }") == (1, 4, 4)


def test_first_listed_photo_gives_the_size(tmp_path):
    Image.new("RGB", (7, 5)).save(tmp_path / "a b.png")
    (tmp_path / "list.txt").write_text("\na b.png 0\n")
    text = 'type: "ImageData" image_data_param { source: "list.txt" is_color: false }'
    assert shape(tmp_path, text) == (1, 5, 7)


def test_unknowable_shape_names_the_source(tmp_path):
    with pytest.raises(ModelError, match=r"crop_size.*'db'"):
        shape(tmp_path, DATA)
