"""Rewriting the older forms of a net definition into the current one."""

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.v0 import upgrade_v0
from hybridnet.limits import LAYERS, check_count

# Every other V1 type is its enum name in CamelCase.
_IRREGULAR_V1_TYPES = {
    "NONE": "",
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# V1 kept one list per attribute of a layer's weights; now each weight has one ParamSpec.
_PARAM_SPEC_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOURCE_PARAMS = {
    "Data": "data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def upgrade(net: schema.Message) -> dict[int, int]:
    """Bring a NetParameter to the current form, in place.

    Return the index that each layer was written at, by its new index. The two differ because a
    layer for ``input`` goes first, and V0's padding layers go away.
    """
    if net.layers and net.layer:
        raise ModelError(
            "the definition mixes 'layer' with the older 'layers'. Write every layer one way."
        )
    check_count(len(net.layers) + len(net.layer), LAYERS, "layers")
    written = upgrade_v0(net) if net.layers else range(len(net.layer))
    net.layer.extend(_from_v1(layer) for layer in net.layers)
    if net.input or net.input_dim or net.input_shape:
        net.layer.insert(0, _input_layer(net))
    for field in ("layers", "input", "input_dim", "input_shape"):
        net.ClearField(field)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            # The three blobs are running statistics, which a solver must leave alone.
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    return dict(enumerate(written, start=len(net.layer) - len(written)))


def _from_v1(old: schema.Message) -> schema.Message:
    layer = schema.LayerParameter()
    for field, value in old.ListFields():
        if field.name == "type":
            name = schema.V1LayerParameter.LayerType.Name(value)
            layer.type = _IRREGULAR_V1_TYPES.get(name, name.title().replace("_", ""))
        elif field.name in _PARAM_SPEC_FIELDS:
            for index, item in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _PARAM_SPEC_FIELDS[field.name], item)
        else:
            layer.MergeFrom(schema.LayerParameter(**{field.name: value}))
    _move_transform_fields(layer)
    return layer


def _move_transform_fields(layer: schema.Message) -> None:
    """Caffe does this for V1 layers alone: in a current layer the old fields have no effect."""
    if layer.type not in _SOURCE_PARAMS:
        return
    source = getattr(layer, _SOURCE_PARAMS[layer.type])
    for field in _TRANSFORM_FIELDS:
        if source.HasField(field):
            setattr(layer.transform_param, field, getattr(source, field))
            source.ClearField(field)


def _input_layer(net: schema.Message) -> schema.Message:
    count = len(net.input)
    if net.input_shape and len(net.input_shape) == count:
        shapes = list(net.input_shape)
    elif not net.input_shape and len(net.input_dim) == 4 * count:
        shapes = [schema.BlobShape(dim=net.input_dim[4 * i : 4 * i + 4]) for i in range(count)]
    else:
        raise ModelError(
            f"the definition has {count} 'input', {len(net.input_shape)} 'input_shape' and "
            f"{len(net.input_dim)} 'input_dim'. Give every input one 'input_shape', or every "
            "input four 'input_dim'."
        )
    return schema.LayerParameter(
        name="input", type="Input", top=net.input, input_param={"shape": shapes}
    )
