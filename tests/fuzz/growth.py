"""How loading grows with a net: ``python -m tests.fuzz.growth [LAYERS]``."""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import hybridnet as hn
from tests.onnx.import_models import model, node, noise, onnx

_INPUT = 'layer { name: "0" type: "Input" top: "0" input_param { shape { dim: [1, 4, 4, 4] } } }'
_CONV = 'type: "Convolution" convolution_param { num_output: 4 kernel_size: 1 }'


def _layer(name, bottoms, kind):
    return f'layer {{ name: "{name}" top: "{name}" bottom: {list(map(str, bottoms))} {kind} }}'


def _caffe(folder, layers):
    (folder / "net.prototxt").write_text("\n".join([_INPUT, *layers]))
    return folder / "net.prototxt"


def _onnx(folder, nodes, **constants):
    onnx.save(model(nodes, [1, 4, 4, 4], nodes[-1].output[0], **constants), folder / "net.onnx")
    return folder / "net.onnx"


def chain(folder, count):
    kinds = _CONV, 'type: "BatchNorm"', 'type: "Scale"', 'type: "ReLU"'
    return _caffe(folder, (_layer(i + 1, [i], kinds[i % 4]) for i in range(count)))


def fan_out(folder, count):
    return _caffe(folder, (_layer(i + 1, [0], _CONV) for i in range(count)))


def fan_out_and_in(folder, count):
    branches = [_layer(i + 1, [0], _CONV) for i in range(count)]
    return _caffe(folder, [*branches, _layer("all", range(1, count + 1), 'type: "Concat"')])


def time_steps(folder, count):
    shapes = f"shape {{ dim: [{count}, 1, 4] }} shape {{ dim: [{count}, 1] }}"
    feed = f'layer {{ type: "Input" top: ["x", "cont"] input_param {{ {shapes} }} }}'
    kind = 'type: "LSTM" recurrent_param { num_output: 4 }'
    return _caffe(folder, [feed, _layer("y", ["x", "cont"], kind)])


def onnx_chain(folder, count):
    names = ["x", *map(str, range(count))]
    nodes = [node("Mul", f"{names[i]} w", names[i + 1], name="same") for i in range(count)]
    return _onnx(folder, nodes, w=1.5)


def onnx_fan_out_and_in(folder, count):
    nodes = [node("Conv", f"x w{i}", str(i)) for i in range(count)]
    nodes.append(node("Concat", " ".join(map(str, range(count))), axis=1))
    return _onnx(folder, nodes, **dict.fromkeys(map("w{}".format, range(count)), noise(4, 4, 1, 1)))


NETS = chain, fan_out, fan_out_and_in, time_steps, onnx_chain, onnx_fan_out_and_in


def _measure(path):
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    net = hn.Net(path, threads=1)
    loaded, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    net.forward()
    sizes = f"{loaded - started:6.2f} s {(peak - before) / 1024:6.1f} MiB"
    print(f"{sizes}, first pass {time.process_time() - loaded:6.2f} s", flush=True)


def _apart(function, *arguments):
    """In a process of its own, whose peak of memory starts from the present."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()


def main(usual="500"):
    with tempfile.TemporaryDirectory() as folder:
        for write in NETS:
            hn.Net(path := write(Path(folder), 4), threads=1).forward()  # So that all is imported.
            for count in (int(usual), 10 * int(usual)):
                print(f"{write.__name__:20} {count:6}", end=" ", flush=True)
                _apart(write, Path(folder), count)
                _apart(_measure, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
