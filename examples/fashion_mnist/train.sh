#!/bin/sh
# From images to LMDB to a trained net, in the working folder. Arguments go to `hybridnet train`.
# The images are those that `write_images.py images` wrote.
set -eu
here=$(dirname "$0")

hybridnet convert_imageset -gray -shuffle images/ images/train.txt train_lmdb
hybridnet convert_imageset -gray images/ images/test.txt test_lmdb
hybridnet train -solver "$here/solver.prototxt" "$@"
