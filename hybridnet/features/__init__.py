"""The main job: from photos to one row of features each."""

from hybridnet.features.extractor import Extractor, compute_features

__all__ = ["Extractor", "compute_features"]
