"""From a classifier's layers to the definitions of one with a new last layer."""

from hybridnet.errors import ModelError
from hybridnet.features.tap import WEIGHTED, class_scores, layers_behind
from hybridnet.formats import schema
from hybridnet.formats.schema import LayerParameter
from hybridnet.net import Net
from hybridnet.tensor import Shape

SCORES = "class_scores"
LABELS = "class_labels"
_HEAD_RATE = 10  # The new layer has everything to learn, and the others little.


class Surgery:
    """A classifier, cut at its last layer of weights. Side branches and losses fall away."""

    def __init__(self, net: Net) -> None:
        layers = layers_behind(net.layer_specs, class_scores(net)[0])
        weighted = [index for index, layer in enumerate(layers) if layer.type in WEIGHTED]
        if not weighted:
            raise ModelError("the model has no InnerProduct or Convolution layer to replace")
        self._net = net
        self._old_head = layers[weighted[-1]]
        self.features = str(self._old_head.bottom[0])  # The blob that the last layer reads.
        body = layers_behind(layers[: weighted[-1]], self.features)
        self._body = [x for x in body if x.bottom or not set(x.top) & set(net.feeds)]

    def deploy(self, feed: str, image: Shape, classes: int) -> schema.Message:
        definition = self._scoring({feed: (1, *image)}, classes)
        definition.layer.add(name="prob", type="Softmax", bottom=[SCORES], top=["prob"])
        return definition

    def training(self, feed: str, batch: Shape, classes: int) -> schema.Message:
        definition = self._scoring({feed: batch, LABELS: batch[:1]}, classes)
        definition.layer.add(
            name="loss", type="SoftmaxWithLoss", bottom=[SCORES, LABELS], top=["loss"]
        )
        return definition

    def copy_body(self, target: Net) -> None:
        """Copy the weights of every layer but the new one: in order, since names may repeat."""
        body, old = set(map(id, self._body)), self._net
        kept = [x for spec, x in zip(old.layer_specs, old.layers, strict=True) if id(spec) in body]
        blobs = (blob for layer in target.layers for blob in layer.blobs)
        for trained, blob in zip((x for layer in kept for x in layer.blobs), blobs, strict=False):
            blob.assign(trained.read())

    def _scoring(self, inputs: dict[str, Shape], classes: int) -> schema.Message:
        definition = schema.NetParameter(name=self._net.name)
        source = definition.layer.add(name="finetuned_input", type="Input", top=list(inputs))
        for shape in inputs.values():
            source.input_param.shape.add(dim=shape)
        unsplit: dict[str, str] = {}  # A net makes its own Split layers.
        for layer in [*self._body, *self._new_head(classes)]:
            bottoms = [unsplit.get(name, name) for name in layer.bottom]
            if layer.type == "Split":
                unsplit |= dict.fromkeys(layer.top, bottoms[0])
                continue
            definition.layer.append(layer)
            copy = definition.layer[-1]
            copy.bottom[:] = bottoms
            copy.top[:] = [unsplit.get(name, name) for name in layer.top]
            for field in ("phase", "include", "exclude", "blobs", "loss_weight"):
                copy.ClearField(field)
            if copy.type == "BatchNorm":
                # Small batches from a small set would give worse statistics than the stored ones.
                copy.batch_norm_param.use_global_stats = True
        return definition

    def _new_head(self, classes: int) -> list[LayerParameter]:
        """Its weights start at zero, so that no noise flows back into the trained layers."""
        old = self._old_head
        head = LayerParameter(
            name=SCORES,
            type=old.type,
            bottom=[self.features],
            top=[SCORES],
            param=[schema.ParamSpec(lr_mult=_HEAD_RATE)] * 2,
        )
        if old.type == "InnerProduct":
            head.inner_product_param.num_output = classes
            return [head]
        # A 1x1 convolution averaged over the image, as in SqueezeNet, takes photos of any size.
        head.top[0] = "class_maps"
        head.convolution_param.num_output = classes
        head.convolution_param.kernel_size.append(1)
        mean = LayerParameter(name="class_means", type="Pooling", bottom=head.top, top=[SCORES])
        mean.pooling_param.pool, mean.pooling_param.global_pooling = mean.pooling_param.AVE, True
        return [head, mean]
