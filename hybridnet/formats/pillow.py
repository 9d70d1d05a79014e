"""Pillow's modules, imported at their first use: a program without photos starts sooner."""

from typing import TYPE_CHECKING

from hybridnet.forks import import_before_fork

if TYPE_CHECKING:
    from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, import_before_fork(f"PIL.{name}"))


__all__ = ["Image", "ImageOps", "JpegImagePlugin", "PngImagePlugin"]
