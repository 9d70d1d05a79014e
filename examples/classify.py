"""Print the likeliest classes of a photo, prepared with a Transformer."""

import numpy as np

import caffe

from samples import class_name, parse_arguments


def feed_photo(net, args):
    """Put the photo in the net's input, and return the Transformer that prepared it."""
    name = net.inputs[0]
    blob = net.blobs[name]
    blob.reshape(1, blob.channels, blob.height, blob.width)

    transformer = caffe.io.Transformer({name: blob.data.shape})
    transformer.set_transpose(name, (2, 0, 1))  # From rows of pixels to planes.
    transformer.set_channel_swap(name, (2, 1, 0))  # From RGB to BGR.
    transformer.set_raw_scale(name, 255)
    transformer.set_mean(name, np.array(args.mean))
    transformer.set_input_scale(name, args.scale)
    blob.data[...] = transformer.preprocess(name, caffe.io.load_image(args.photo))
    return transformer


if __name__ == "__main__":
    args = parse_arguments(__doc__)
    net = caffe.Net(args.model, args.weights, caffe.TEST)
    feed_photo(net, args)
    probabilities = net.forward()[net.outputs[0]].ravel()
    for index in probabilities.argsort()[::-1][:5]:
        print(f"{probabilities[index]:6.1%}  {class_name(args.labels, index)}")
