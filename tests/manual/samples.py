"""Small files under the names that the manual's snippets use."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import hybridnet as hn
from hybridnet.cli import main
from hybridnet.zoo import hub

SIDE, CLASSES = 8, 10
SHAPE = (2, 3, SIDE, SIDE)
PHOTOS = [f"photos/{kind}/{index}.jpg" for kind in ("cat", "dog") for index in range(2)]
LOOSE_PHOTOS = ["a.jpg", "b.png", "cat.jpg", "dog.jpg", "new.jpg", "photo.jpg"]

INPUT = f"""layer {{ name: "data" type: "Input" top: "data"
    input_param {{ shape {{ dim: {list(SHAPE)} }} }} }}"""
LABEL = """layer { name: "label" type: "Input" top: "label" input_param { shape { dim: 2 } } }"""
DATABASE = f"""layer {{ name: "data" type: "Data" top: "data" top: "label"
    transform_param {{ crop_size: {SIDE} scale: 0.004 }}
    data_param {{ source: "sample_lmdb" backend: LMDB batch_size: 2 }} }}"""
FILLER = 'weight_filler { type: "xavier" }'
BODY = f"""
layer {{ name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
    convolution_param {{ num_output: 4 kernel_size: 3 {FILLER} }} }}
layer {{ name: "pool5" type: "Pooling" bottom: "conv1" top: "pool5"
    pooling_param {{ pool: AVE global_pooling: true }} }}
layer {{ name: "fc7" type: "InnerProduct" bottom: "pool5" top: "fc7"
    inner_product_param {{ num_output: 16 {FILLER} }} }}
layer {{ name: "relu7" type: "ReLU" bottom: "fc7" top: "fc7" }}
layer {{ name: "fc8" type: "InnerProduct" bottom: "fc7" top: "fc8"
    inner_product_param {{ num_output: {CLASSES} {FILLER} }} }}
layer {{ name: "prob" type: "Softmax" bottom: "fc8" top: "prob" }}
"""
LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc8" bottom: "label" top: "loss" }'
TEXTS = {
    "deploy.prototxt": "force_backward: true\n" + INPUT + BODY,
    "train_val.prototxt": DATABASE + BODY + LOSS,
    "inputs.prototxt": INPUT + LABEL + BODY + LOSS,
    "solver.prototxt": 'net: "inputs.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 2',
    "train.txt": "".join(f"{x.removeprefix('photos/')} {int('dog' in x)}\n" for x in PHOTOS),
    **dict.fromkeys(["list.txt", "val.txt"], "".join(f"{x} {int('dog' in x)}\n" for x in PHOTOS)),
}
WEIGHTS = ["net", "cifar10", "net_iter_1000", "pretrained"]


def given():
    """The names that a Python snippet may use without defining them."""
    batch = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    return {
        "hn": hn,
        "np": np,
        "net": hn.load("deploy.prototxt", "net.caffemodel"),
        **dict.fromkeys(["x", "batch", "first_batch", "second_batch"], batch),
        "typical": [batch],
        "one_hot": np.eye(len(batch), CLASSES),
    }


def hub_architecture(net, image):
    return net.classifier(net.activate(net.conv_norm(image, "conv1", "bn1", 4, 3)), "fc", CLASSES)


def write_all():
    """Write into the working folder."""
    rng = np.random.default_rng(0)
    for path in map(Path, PHOTOS + LOOSE_PHOTOS):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8)).save(path)
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    hn.Net("deploy.prototxt", hn.TEST).save("net.caffemodel")
    for name in WEIGHTS[1:]:
        shutil.copy("net.caffemodel", f"{name}.caffemodel")
    assert main(["convert_imageset", "photos/", "train.txt", "sample_lmdb"]) == 0
    assert main(["compute_image_mean", "sample_lmdb", "imagenet_mean.binaryproto"]) == 0
    _write_onnx()
    _write_hub(Path("hub"), rng)


def _write_onnx():
    text = INPUT + BODY.replace('"conv1"', '"/layer4/Relu_output_0"')
    Path("torch.prototxt").write_text(text.replace('"pool5"', '"/Flatten_output_0"'))
    hn.export_onnx(hn.Net("torch.prototxt", hn.TEST), "model.onnx")


def _write_hub(folder, rng):
    from safetensors.numpy import save_file

    builder = hub.build(hub.HubModel("stand-in", hub_architecture, SIDE))
    params = hn.Net(builder.definition, hn.TEST).params
    tensors = {
        key: rng.uniform(0.1, 1, tuple(blob.shape)).astype(np.float32)
        for name, keys in builder.keys.items()
        for key, blob in zip(keys, params[name], strict=False)
    }
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    names = {index: f"class {index}" for index in range(CLASSES)}
    (folder / "config.json").write_text(json.dumps({"id2label": names}))
