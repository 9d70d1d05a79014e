"""Fit a line through points with outliers, using a loss layer that is written in Python."""

import numpy as np

import caffe
from caffe import layers

from samples import OUTPUT

POINTS = 200


class HuberLoss(caffe.Layer):
    """Squared error up to the limit in ``param_str``, and linear beyond it."""

    def setup(self, bottom, top):
        self.limit = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        error = bottom[0].data - bottom[1].data
        self.slope = error.clip(-self.limit, self.limit)
        top[0].data[0] = np.mean(self.slope * (error - self.slope / 2))

    def backward(self, top, propagate_down, bottom):
        for index, sign in enumerate((1, -1)):
            if propagate_down[index]:
                bottom[index].diff[...] = sign * top[0].diff[0] * self.slope / self.slope.size


if __name__ == "__main__":
    spec = caffe.NetSpec()
    spec.x, spec.y = layers.Input(shape={"dim": [POINTS, 1]}, ntop=2)
    spec.line = layers.InnerProduct(spec.x, num_output=1)
    spec.loss = layers.Python(
        spec.line, spec.y, module="python_layer", layer="HuberLoss", param_str="0.3", loss_weight=1
    )
    OUTPUT.mkdir(exist_ok=True)
    model = OUTPUT / "line.prototxt"
    model.write_text(str(spec.to_proto()))
    net = caffe.Net(str(model), caffe.TRAIN)

    random = np.random.default_rng(0)
    x = random.normal(size=(POINTS, 1))
    y = 2 * x + 1 + random.normal(scale=0.05, size=x.shape)
    y[::20] += 50  # These would lift a least-squares fit by 2.5.

    for _ in range(100):
        net.clear_param_diffs()
        net.forward(x=x, y=y)
        net.backward()
        for blob in net.params["line"]:
            blob.data[...] -= 0.5 * blob.diff
    slope, intercept = (blob.data.item() for blob in net.params["line"])
    print(f"y = {slope:.1f} x + {intercept:.1f}")
