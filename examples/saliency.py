"""Draw which pixels the likeliest class depends on, from the gradient of the net's input."""

from pathlib import Path

import numpy as np
from google.protobuf import text_format
from PIL import Image

import caffe
from caffe.proto import caffe_pb2

from classify import feed_photo
from samples import OUTPUT, class_name, parse_arguments

args = parse_arguments(__doc__)

# An input has nothing to learn, so it gets a gradient only on request.
definition = text_format.Merge(Path(args.model).read_text(), caffe_pb2.NetParameter())
definition.force_backward = True
model = OUTPUT / "saliency.prototxt"
model.write_text(str(definition))
net = caffe.Net(str(model), args.weights, caffe.TEST)
data, output = net.inputs[0], net.outputs[0]

transformer = feed_photo(net, args)
scores = net.forward()[output]
wanted = np.zeros_like(scores)
wanted.flat[scores.argmax()] = 1
gradient = net.backward(**{output: wanted})[data][0]

strength = np.abs(gradient).max(axis=0)
heat = 3 * strength[..., None] / np.percentile(strength, 99.5) - [0, 1, 2]  # Red, yellow, white.
picture = np.hstack([transformer.deprocess(data, net.blobs[data].data), heat])
Image.fromarray(np.uint8(255 * picture.clip(0, 1))).save(OUTPUT / "saliency.png")
print(f"{class_name(args.labels, scores.argmax())}: {OUTPUT / 'saliency.png'}")
