"""How to load a model into each engine, in true float32 and set up for the lowest latency.

Imports are local: a process should hold the thread pool of one engine only.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.graph import INPUT, OUTPUT, Array

Run = Callable[[Array], Array]  # From a batch of images to a fresh array of probabilities.


def load_hybridnet(files: Sequence[Path], threads: int) -> Run:
    import hybridnet as hn

    prototxt, weights = files
    net = hn.Net(str(prototxt), hn.TEST, weights=str(weights), threads=threads)
    return lambda images: net.run(images)[OUTPUT]


def load_openvino(files: Sequence[Path], threads: int) -> Run:
    import openvino

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bf16 or fp16 where the CPU has it.
    }
    request = openvino.Core().compile_model(files[0], "CPU", config).create_infer_request()
    return lambda images: request.infer([images], share_inputs=True)[0]


def load_onnxruntime(files: Sequence[Path], threads: int) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(files[0], options, providers=["CPUExecutionProvider"])
    return lambda images: session.run([OUTPUT], {INPUT: images})[0]


def load_ncnn(files: Sequence[Path], threads: int) -> Run:
    import ncnn

    param, weights = files
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = False
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise RuntimeError(f"ncnn could not load {param.name}")

    def classify(image: Array) -> Array:
        with net.create_extractor() as extractor:
            extractor.input(INPUT, ncnn.Mat(image))
            status, probabilities = extractor.extract(OUTPUT)
        if status:
            raise RuntimeError(f"ncnn failed on {param.name} with status {status}")
        return np.array(probabilities)

    # Image by image: ncnn's own batch axis is no faster, and older versions lack it.
    return lambda images: np.stack([classify(image) for image in images])


class Engine(NamedTuple):
    title: str
    format: str  # A module in bench.formats.
    load: Callable[[Sequence[Path], int], Run]


# Keyed by package name.
ENGINES = {
    "hybridnet": Engine("hybridnet", "caffe", load_hybridnet),
    "openvino": Engine("OpenVINO", "onnx", load_openvino),
    "onnxruntime": Engine("ONNX Runtime", "onnx", load_onnxruntime),
    "ncnn": Engine("ncnn", "ncnn", load_ncnn),
}
