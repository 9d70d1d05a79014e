"""Rewriting layers of Caffe's first format, ``layers { layer { ... } }``, as V1 layers.

A V0 layer has one flat list of settings for all types, and padding was a layer of its own.
"""

from hybridnet.errors import ModelError, did_you_mean
from hybridnet.formats import schema

_UNCHANGED_TYPES = (
    "accuracy bnll concat data dropout euclidean_loss flatten hdf5_data hdf5_output im2col "
    "infogain_loss lrn multinomial_logistic_loss relu sigmoid softmax softmax_loss split tanh "
    "window_data"
)
_V1_TYPES = {name: name.upper() for name in _UNCHANGED_TYPES.split()} | {
    "conv": "CONVOLUTION",
    "images": "IMAGE_DATA",
    "innerproduct": "INNER_PRODUCT",
    "pool": "POOLING",
}
_V1_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "det_bg_threshold": "bg_threshold",
    "det_context_pad": "context_pad",
    "det_crop_mode": "crop_mode",
    "det_fg_fraction": "fg_fraction",
    "det_fg_threshold": "fg_threshold",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


class V0Error(ModelError):
    """The layer at ``index`` in ``net.layers`` cannot be rewritten."""

    def __init__(self, index: int, old: schema.Message, cause: str) -> None:
        super().__init__(f"layer {old.layer.name!r}: {cause}")
        self.index = index


def upgrade_v0(net: schema.Message) -> list[int]:
    """Rewrite ``net.layers`` in place, and return the index that each remaining layer had."""
    paddings: dict[str, schema.Message] = {}  # By top.
    kept = []
    for index, old in enumerate(net.layers):
        if old.layer.type == "padding":
            if len(old.bottom) != 1 or len(old.top) != 1:
                raise V0Error(index, old, "a padding layer takes one bottom and one top.")
            paddings[old.top[0]] = old
            continue
        if old.HasField("layer") and (kind := old.layer.type) not in _V1_TYPES:
            hint = did_you_mean(kind, [*_V1_TYPES, "padding"])
            raise V0Error(index, old, f"Caffe's first format has no type {kind!r}.{hint}")
        if paddings.keys() & set(old.bottom):
            if old.layer.type not in ("conv", "pool") or len(old.bottom) != 1:
                raise V0Error(index, old, "only a 'conv' or a 'pool' can read a padding layer.")
            padding = paddings[old.bottom[0]]
            old.layer.pad, old.bottom[0] = padding.layer.pad, padding.bottom[0]
        for top in old.top:
            paddings.pop(top, None)
        if old.HasField("layer"):
            _unfold(old)
        kept.append(index)
    for index in sorted(set(range(len(net.layers))).difference(kept), reverse=True):
        del net.layers[index]
    return kept


def _unfold(old: schema.Message) -> None:
    """Move each setting to the message that has it now. As in Caffe, a stray one is dropped."""
    kind = _V1_TYPES[old.layer.type]
    own = "convolution_param" if kind == "IM2COL" else f"{kind.lower()}_param"
    homes = [old, old.transform_param, *([getattr(old, own)] if hasattr(old, own) else [])]
    old.layer.ClearField("type")
    old.type = schema.V1LayerParameter.LayerType.Value(kind)
    for field, value in old.layer.ListFields():
        name = _V1_FIELDS.get(field.name, field.name)
        if home := next((x for x in homes if name in x.DESCRIPTOR.fields_by_name), None):
            became_list = isinstance(value, int) and not isinstance(getattr(home, name), int)
            home.MergeFrom(type(home)(**{name: [value] if became_list else value}))
    old.ClearField("layer")
