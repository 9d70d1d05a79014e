"""Small nets and photos for the tests of whole jobs."""

import numpy as np
from PIL import Image

from hybridnet.formats import schema
from hybridnet.net import Net

INPUT = """layer { name: "in" type: "Input" top: "data"
                   input_param { shape { dim: 4 dim: 3 dim: 8 dim: 8 } } }"""
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 6 } }
layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }
layer { name: "score" type: "InnerProduct" bottom: "fc" top: "score"
        inner_product_param { num_output: 3 } }
"""
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "score" top: "prob" }'
CLASSIFIER = INPUT + BODY + SOFTMAX
WEIGHT_SHAPES = {"conv": (4, 3, 3, 3), "fc": (6, 144), "score": (3, 6)}


def weights(seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: [rng.normal(0, 0.05, size).astype(np.float32) for size in (shape, shape[:1])]
        for name, shape in WEIGHT_SHAPES.items()
    }


def write_model(folder, text=CLASSIFIER, arrays=None):
    """Return the paths of a prototxt and of a caffemodel for BODY."""
    trained = schema.NetParameter()
    for name, blobs in (arrays or weights()).items():
        layer = trained.layer.add(name=name)
        for blob in blobs:
            layer.blobs.add(shape={"dim": blob.shape}, data=blob.ravel())
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(trained.SerializeToString())
    return folder / "net.prototxt", folder / "net.caffemodel"


def trained_net(folder, text=CLASSIFIER, arrays=None):
    model, trained = write_model(folder, text, arrays)
    return Net(model, schema.TEST, weights=trained)


def expected_blobs(pictures):
    """The blobs of BODY for 8x8 RGB pictures, worked out without the engine."""
    arrays = weights()
    bgr = np.array(pictures, np.float64)[..., ::-1]
    windows = np.lib.stride_tricks.sliding_window_view(bgr, (3, 3), axis=(1, 2))
    conv = np.einsum("nhwcij,ocij->nohw", windows, arrays["conv"][0])
    conv = (conv + arrays["conv"][1][:, None, None]).reshape(len(bgr), -1)
    before_relu = conv @ arrays["fc"][0].T + arrays["fc"][1]
    fc = np.maximum(before_relu, 0)
    score = fc @ arrays["score"][0].T + arrays["score"][1]
    return {"conv": conv, "before_relu": before_relu, "fc": fc, "score": score}


def pictures(count, size=(8, 8)):
    return list(np.random.default_rng(1).integers(0, 256, (count, *size, 3), np.uint8))


def write_photos(folder, count):
    folder.mkdir()
    paths = [folder / f"{index:03}.png" for index in range(count)]
    for path, picture in zip(paths, pictures(count), strict=True):
        Image.fromarray(picture).save(path)
    return paths


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
