"""Turn a classifier's dense layers into convolutions, so that it labels each part of a photo."""

import caffe
from hybridnet.zoo import load_definition

from classify import feed_photo
from samples import OUTPUT, class_name, parse_arguments

args = parse_arguments(__doc__, photo="coffee.png")
classifier = caffe.Net(args.model, args.weights, caffe.TEST)
definition = load_definition(args.model)  # A NetParameter, with any old layers upgraded.

for layer in definition.layer:
    if layer.type == "InnerProduct":
        window = layer.convolution_param
        window.num_output = layer.inner_product_param.num_output
        window.bias_term = layer.inner_product_param.bias_term
        layer.type = "Convolution"
        layer.ClearField("inner_product_param")
    elif layer.pooling_param.global_pooling:
        window = layer.pooling_param
        window.global_pooling = False
    else:
        continue
    # The layer saw all of its bottom. Now it slides a window of that size over a larger one.
    bottom = classifier.blobs[layer.bottom[0]]
    window.kernel_h, window.kernel_w = bottom.height, bottom.width

model = OUTPUT / "convolutional.prototxt"
model.write_text(str(definition))
net = caffe.Net(str(model), caffe.TEST)
for name, blobs in classifier.params.items():
    for source, target in zip(blobs, net.params[name], strict=True):
        target.data.flat = source.data.flat  # The same values in another shape.
net.save(str(model.with_suffix(".caffemodel")))

data = net.blobs[net.inputs[0]]
data.reshape(1, data.channels, 3 * data.height, 3 * data.width)
feed_photo(net, args)
for row in net.forward()[net.outputs[0]][0, :, ::3, ::3].argmax(axis=0):
    print("".join(f"{class_name(args.labels, index):16.15}" for index in row).rstrip())
