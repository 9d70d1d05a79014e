"""Uses an installed hybridnet in the working folder. It needs tiny_models.py on the module path."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tiny_models

import caffe
import hybridnet as hn
from hybridnet import device

assert Path(hn.__file__).is_relative_to(sys.prefix), f"{hn.__file__} is not installed"
for build in device.instruction_sets():
    device.kernels_for(build)

model, weights = map(str, tiny_models.write_model(Path()))
tiny_models.write_photos(Path("photos"), 5)
pictures = tiny_models.pictures(5)
expected = tiny_models.expected_blobs(pictures)

subprocess.run(
    ["hybridnet", "extract", "photos", "--model", model, "--weights", weights], check=True
)
tiny_models.assert_close(np.load("features.npy"), expected["fc"])

net = caffe.Net(model, weights, caffe.TEST)
net.forward(data=np.array(pictures)[..., ::-1].transpose(0, 3, 1, 2))
tiny_models.assert_close(net.blobs["score"].data, expected["score"])

log = subprocess.check_output(["caffe", "time", "-model", model], stderr=subprocess.STDOUT)
assert b"Average Forward pass" in log, log
