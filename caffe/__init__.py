"""hybridnet under the name that pycaffe's scripts import. The objects are the very same."""

import sys

import hybridnet
from hybridnet import *  # noqa: F403
from hybridnet.pycaffe import publish_modules
from hybridnet.pycaffe.net_spec import layers  # noqa: F401

__version__ = "1.0.0"  # Of the interface, which is what scripts check.

# In Caffe these hold the C++ classes and their Python methods.
_caffe = pycaffe = sys.modules["caffe._caffe"] = sys.modules["caffe.pycaffe"] = hybridnet
publish_modules(__name__)
