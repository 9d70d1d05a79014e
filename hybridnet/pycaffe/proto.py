"""``caffe.proto``: the home of ``caffe_pb2``."""

from hybridnet.formats import schema as caffe_pb2

__all__ = ["caffe_pb2"]
