"""Mutated files of each format. They are written to the working folder."""

import copy
import functools
import io
import re
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from google.protobuf import text_format

import hybridnet as hn
from hybridnet.formats import schema
from hybridnet.onnx.importing import import_onnx
from tests.fuzz import mutations
from tests.fuzz.caffe_seeds import Seed, caffe_seeds, write_data
from tests.fuzz.mutations import change_bytes, change_field, change_tokens, messages_in
from tests.fuzz.onnx_seeds import onnx_seeds
from tests.onnx.import_models import onnx

_FILLERS = "constant uniform gaussian positive_unitball xavier msra bilinear"
_SETTINGS = """NOTSET VALID SAME_UPPER SAME_LOWER nearest linear cubic reflect edge wrap CRD tanh
align_corners asymmetric half_pixel_symmetric tf_crop_and_resize floor not_larger not_smaller
float32 int64 uint8 bool object"""
_PATH_SIGNS = re.compile(rb"[/~]|\\(?!000)|\.\.")  # Without these, a file is in the working folder.


class Files(NamedTuple):
    seed: Seed
    model: str
    weights: str | None = None


class Inputs:
    def __init__(self):
        write_data()
        self.caffe_seeds, self.onnx_seeds = caffe_seeds(), onnx_seeds()
        self._words = [*hn.layer_type_list(), *_FILLERS.split(), *_SETTINGS.split()]
        self._layers = [x for seed in self.caffe_seeds for x in seed.model.layer if x.bottom]
        self._weighted = [x for x in self.caffe_seeds if _is_small_and_weighted(x.model)]
        self._operators = sorted({x.name for x in onnx.defs.get_all_schemas() if not x.domain})
        self.imported = functools.cache(self._imported)
        self._saved = functools.cache(self._save)

    def prototxt(self, random):
        if random.random() < 0.15:
            seed = self.imported(random.randrange(len(self.onnx_seeds)))
        else:
            seed = random.choice(self.caffe_seeds)
        ways = {self._field: 6, self._parameter: 6, _resize: 4, self._graft_layer: 4}
        while True:
            text = _mutated(seed.model, random, ways, _as_text, [change_tokens, change_bytes])
            if not _PATH_SIGNS.search(text):
                return Files(seed, _written("net.prototxt", text))

    def caffemodel(self, random):
        index = random.randrange(len(self._weighted))
        seed, saved = self._weighted[index], self._saved(index)
        ways = {self._field: 3, _change_blob: 6, _respell: 3}
        encode = _as_hdf5 if random.random() < 0.08 else _as_bytes
        content = _mutated(saved, random, ways, encode, [change_bytes])
        model = _written("net.prototxt", _as_text(seed.model))
        return Files(seed, model, _written("net.caffemodel", content))

    def onnx(self, random):
        seed = random.choice(self.onnx_seeds)
        ways = {self._field: 5, _set_attribute: 5, _change_tensor: 4, _resize: 4}
        ways |= {self._graft_nodes: 2, self._change_operator: 1, _freeze_input: 0.5}
        content = _mutated(seed.model, random, ways, _as_bytes, [change_bytes])
        return Files(seed, _written("net.onnx", content))

    def _imported(self, index):
        """An imported model's definition is also a prototxt."""
        path = _written("net.onnx", _as_bytes(self.onnx_seeds[index].model))
        return Seed(import_onnx(path).definition.net)

    def _save(self, index):
        hn.set_random_seed(index)
        hn.Net(self._weighted[index].model, self._weighted[index].phase).save("net.caffemodel")
        saved = schema.NetParameter.FromString(Path("net.caffemodel").read_bytes())
        layers = [{"name": x.name, "type": x.type, "blobs": x.blobs} for x in saved.layer]
        return schema.NetParameter(name="net", layer=[x for x in layers if x["blobs"]])

    def _field(self, model, random):
        change_field(model, random, self._words)

    def _parameter(self, net, random):
        settings = [x for x in messages_in(net) if x.DESCRIPTOR.name.endswith("Parameter")]
        settings = [x for x in settings if not re.search("Net|Layer|Input", x.DESCRIPTOR.name)]
        self._field(random.choice(settings or [net]), random)

    def _graft_layer(self, net, random):
        """Add another seed's layer, so that the planner meets new neighbours."""
        blobs = [*net.input, *(top for layer in net.layer for top in layer.top)] or [""]
        layer = copy.deepcopy(random.choice(self._layers))
        layer.name = f"graft{len(net.layer)}"
        layer.bottom[:] = [random.choice(blobs[-2:]) for _ in layer.bottom]
        layer.top[:] = [f"{layer.name}_{index}" for index in range(len(layer.top))]
        net.layer.append(layer)

    def _graft_nodes(self, model, random):
        graph, other = model.graph, copy.deepcopy(random.choice(self.onnx_seeds).model.graph)
        source, prefix = graph.output[0].name if graph.output else "x", f"graft{len(graph.node)}"

        def renamed(name):
            return source if name == "x" else name and prefix + name

        for node in other.node:
            node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
        for tensor in (*other.initializer, *other.output):
            tensor.name = renamed(tensor.name)
        del other.input[:], graph.output[: random.randrange(2)]
        graph.MergeFrom(other)

    def _change_operator(self, model, random):
        for node in _some(model.graph.node, random):
            node.op_type = random.choice(self._operators)


def _is_small_and_weighted(net):
    return len(net.layer) < 8 and re.search("num_output|BatchNorm|PReLU", str(net))


def _mutated(model, random, ways, encode, rough_ways):
    original = content = encode(model)
    model = copy.deepcopy(model)
    while content == original:
        is_rough = random.random() < 0.15
        for _ in range(random.choice([0, 0, 1] if is_rough else [1, 1, 1, 2, 2, 3])):
            random.choices(list(ways), ways.values())[0](model, random)
        content = encode(model)
        for _ in range(is_rough * random.choice([1, 1, 2])):
            content = random.choice(rough_ways)(content, random)
    return content


def _written(name, content):
    Path(name).write_bytes(content)
    return name


def _some(items, random):
    return [random.choice(items)] if items else []


def _as_text(net):
    return text_format.MessageToString(net, as_utf8=True).encode()


def _as_bytes(message):
    return message.SerializePartialToString()


def _as_hdf5(net):
    with h5py.File(content := io.BytesIO(), "w") as file:
        for number, layer in enumerate(net.layer):
            name = layer.name if layer.name.isidentifier() else f"layer{number}"
            for index, blob in enumerate(layer.blobs):
                values, place = np.array(blob.data, np.float32), f"data/{name}/{index}"
                fits = all(0 < x <= values.size for x in blob.shape.dim)
                if place not in file:
                    file[place] = np.resize(values, blob.shape.dim) if fits else values
    return content.getvalue()


def _resize(model, random):
    """Change a size wherever it stands, so that the shapes are likely still to fit."""
    messages = messages_in(model)
    shapes = [x.dim for x in messages if x.DESCRIPTOR.name == "BlobShape"]
    axes = [x for x in messages if x.DESCRIPTOR.name == "Dimension"]
    old = random.choice(
        [*(n for dims in shapes for n in dims), *(x.dim_value for x in axes)] or [0]
    )
    new = min(abs(mutations.whole(random, old)), 2**63 - 1)
    for dims in shapes:
        dims[:] = [new if n == old else n for n in dims]
    for axis in (x for x in axes if x.dim_value == old):
        axis.dim_value = new
    for tensor in (x for x in messages if isinstance(x, onnx.TensorProto) and new < 100):
        _replace_values(tensor, lambda x: np.resize(x, [new if n == old else n for n in x.shape]))


def _replace_values(tensor, change):
    if tensor.raw_data and not tensor.data_location:
        try:
            values = onnx.numpy_helper.to_array(tensor)
        except (KeyError, TypeError, ValueError):  # An earlier mutation has damaged it.
            return
        if values.dtype.kind in "fiu":
            tensor.CopyFrom(onnx.numpy_helper.from_array(change(values), tensor.name))


def _change_tensor(model, random):
    changes = [
        lambda x: mutations.with_odd_values(x, random),
        lambda x: np.resize(x, mutations.odd_shape(x.shape, random)),
        lambda x: x.astype(random.choice(["f2", "f4", "f8", "i1", "i4", "i8", "u8", "?", "c8"])),
    ]
    for tensor in _some(model.graph.initializer, random):
        _replace_values(tensor, random.choices(changes, (5, 2, 1))[0])


def _freeze_input(model, random):
    """Every node then has constant inputs, and is folded."""
    for given in model.graph.input[:1]:
        ones = np.ones([x.dim_value % 8 for x in given.type.tensor_type.shape.dim], "f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(ones, given.name))


def _set_attribute(model, random):
    """Give a node one that its operator has, of the right type."""
    for node in _some([x for x in model.graph.node if onnx.defs.has(x.op_type)], random):
        known = onnx.defs.get_schema(node.op_type).attributes
        for name in _some(sorted(known), random):
            old = next((x for x in node.attribute if x.name == name), None)
            attribute, kinds = old or node.attribute.add(name=name), onnx.AttributeProto
            attribute.type = int(known[name].type)
            number = max(min(mutations.whole(random), 2**63 - 1), -(2**63))
            if attribute.type == kinds.INTS:
                attribute.ints[:] = attribute.ints or [1] * random.choice([1, 2, 2, 4])
                attribute.ints[random.randrange(len(attribute.ints))] = number
            elif attribute.type == kinds.INT:
                attribute.i = number
            elif attribute.type == kinds.FLOAT:
                attribute.f = mutations.real(random)
            elif attribute.type == kinds.STRING:
                attribute.s = random.choice(_SETTINGS.split()).encode()


def _blobs(net):
    return [x for x in messages_in(net) if isinstance(x, schema.BlobProto)]


def _change_blob(net, random):
    for blob in _some(_blobs(net), random):
        values = np.array(blob.data, np.float32)
        if random.random() < 0.3:
            blob.shape.dim[:] = mutations.odd_shape([n % 70 for n in blob.shape.dim], random)
            blob.data[:] = np.resize(values, np.prod(blob.shape.dim, dtype=int) % 2**16).tolist()
        else:
            blob.data[:] = mutations.with_odd_values(values, random).tolist()


def _respell(net, random):
    """Store weights as older releases and forks do."""
    way = random.randrange(5)
    for blob in _some(_blobs(net), random):
        if way == 0:
            blob.double_data[:], blob.data[:] = list(blob.data), []
        elif way == 1:
            sizes = [1, 1, 1, 1, *(n % 2**31 for n in blob.shape.dim)]
            blob.num, blob.channels, blob.height, blob.width = sizes[-4:]
        elif way == 2:  # NVCaffe's raw_data_type and raw_data.
            raw = schema.message_class("weights.Blob")(
                raw_data_type=2, raw_data=np.array(blob.data, "<f2").tobytes()
            )
            blob.data[:] = []
            blob.MergeFromString(raw.SerializeToString())
    while way > 2 and net.layer:
        layer, old = net.layer.pop(0), net.layers.add()
        home = old if way == 3 else old.layer
        home.name = layer.name
        home.blobs.extend(layer.blobs)
