"""Caffe's programs by their own names, for the shell scripts that call them."""

import sys
from pathlib import Path

from hybridnet.cli import main
from hybridnet.cli.caffe_arguments import ACTIONS

_TIME_DEFAULTS = ("--phase=TRAIN", "--iterations=50", "--log")


def caffe() -> int:
    """Run ``caffe ACTION``, whose flags may also come before the action."""
    words = sys.argv[1:]
    action = next((word for word in words if word in ACTIONS), None)
    if action is None:
        return main(words)
    words.remove(action)
    return main([action, *(_TIME_DEFAULTS if action == "time" else ()), *words])


def tool() -> int:
    """Run the tool that this program is named after, with or without ``.bin``."""
    return main([Path(sys.argv[0]).stem, *sys.argv[1:]])
