"""Net: Caffe's layers and blobs, run through plans."""

from hybridnet.net.interface import LayerSummary, Net

__all__ = ["LayerSummary", "Net"]
