"""Writing a net definition whose layers know which PyTorch tensors fill them."""

from hybridnet.formats import schema


class Builder:
    """Appends layers to a definition. Each method returns the name of the blob it wrote."""

    def __init__(self, name: str) -> None:
        self.definition = schema.NetParameter(name=name)
        # For each layer, the checkpoint's key of each of its blobs.
        self.keys: dict[str, list[str]] = {}

    def input(self, shape: tuple[int, ...]) -> str:
        self._add("Input", "data", [], "data").input_param.shape.add(dim=shape)
        return "data"

    def conv_norm(
        self,
        bottom: str,
        conv: str,
        norm: str,
        outputs: int,
        kernel: int,
        stride: int = 1,
        group: int = 1,
    ) -> str:
        """A padded convolution and its batch normalisation, named as in the checkpoint."""
        param = self._add("Convolution", conv, [bottom], conv).convolution_param
        param.num_output, param.group, param.bias_term = outputs, group, False
        param.kernel_size.append(kernel)
        param.stride.append(stride)
        param.pad.append(kernel // 2)
        self._add("BatchNorm", norm, [conv], conv)
        self._add("Scale", f"{norm}.scale", [conv], conv).scale_param.bias_term = True
        self.keys[conv] = [f"{conv}.weight"]
        self.keys[norm] = [f"{norm}.running_mean", f"{norm}.running_var"]
        self.keys[f"{norm}.scale"] = [f"{norm}.weight", f"{norm}.bias"]
        return conv

    def activate(self, blob: str, kind: str = "ReLU") -> str:
        self._add(kind, f"{blob}.relu", [blob], blob)
        return blob

    def add(self, name: str, first: str, second: str) -> str:
        self._add("Eltwise", name, [first, second], name)
        return name

    def max_pool(self, name: str, bottom: str) -> str:
        param = self._add("Pooling", name, [bottom], name).pooling_param
        param.kernel_size, param.stride, param.pad, param.round_mode = 3, 2, 1, param.FLOOR
        return name

    def classifier(self, bottom: str, name: str, classes: int) -> str:
        """The head that all hub models share, with the blobs pool5, logits and prob."""
        pooling = self._add("Pooling", "pool5", [bottom], "pool5").pooling_param
        pooling.pool, pooling.global_pooling = pooling.AVE, True
        dense = self._add("InnerProduct", name, ["pool5"], "logits").inner_product_param
        dense.num_output = classes
        self.keys[name] = [f"{name}.weight", f"{name}.bias"]
        self._add("Softmax", "prob", ["logits"], "prob")
        return "prob"

    def _add(self, kind: str, name: str, bottoms: list[str], top: str) -> schema.LayerParameter:
        return self.definition.layer.add(name=name, type=kind, bottom=bottoms, top=[top])
