"""The Python layer of a seed."""

import hybridnet as hn


class Copy(hn.Layer):
    def reshape(self, bottom, top):
        for x, y in zip(bottom, top, strict=False):
            y.reshape(*x.shape)

    def forward(self, bottom, top):
        for x, y in zip(bottom, top, strict=False):
            y.data[...] = x.data

    def backward(self, top, propagate_down, bottom):
        for x, y in zip(bottom, top, strict=False):
            x.diff[...] = y.diff
