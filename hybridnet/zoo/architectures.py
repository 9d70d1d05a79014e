"""The hub models' architectures, from an input blob to class probabilities."""

from collections.abc import Callable

from hybridnet.zoo.builder import Builder

_CLASSES = 1000


def resnet18(net: Builder, image: str) -> str:
    return _resnet(net, image, _basic_branch, expansion=1, depths=(2, 2, 2, 2))


def resnet50(net: Builder, image: str) -> str:
    return _resnet(net, image, _bottleneck_branch, expansion=4, depths=(3, 4, 6, 3))


def mobilenet_v2(net: Builder, image: str) -> str:
    x = net.activate(net.conv_norm(image, "conv_stem", "bn1", 32, 3, stride=2), "ReLU6")
    x = net.conv_norm(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", 32, 3, group=32)
    x = net.conv_norm(net.activate(x, "ReLU6"), "blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 1)
    channels = 16
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (outputs, depth, stride) in enumerate(stages, start=1):
        x = _inverted_branch(net, x, f"blocks.{stage}.0", 6 * channels, outputs, stride)
        for index in range(1, depth):
            block = f"blocks.{stage}.{index}"
            x = net.add(block, x, _inverted_branch(net, x, block, 6 * outputs, outputs, 1))
        channels = outputs
    x = net.activate(net.conv_norm(x, "conv_head", "bn2", 1280, 1), "ReLU6")
    return net.classifier(x, "classifier", _CLASSES)


def _resnet(
    net: Builder,
    image: str,
    branch: Callable[[Builder, str, str, int, int], str],
    expansion: int,
    depths: tuple[int, ...],
) -> str:
    x = net.max_pool("pool1", net.activate(net.conv_norm(image, "conv1", "bn1", 64, 7, stride=2)))
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for index in range(depth):
            block = f"layer{stage + 1}.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            shortcut = x
            if channels != width * expansion:
                channels = width * expansion
                conv, norm = f"{block}.downsample.0", f"{block}.downsample.1"
                shortcut = net.conv_norm(x, conv, norm, channels, 1, stride)
            x = net.activate(net.add(block, shortcut, branch(net, x, block, width, stride)))
    return net.classifier(x, "fc", _CLASSES)


def _basic_branch(net: Builder, x: str, block: str, width: int, stride: int) -> str:
    x = net.activate(net.conv_norm(x, f"{block}.conv1", f"{block}.bn1", width, 3, stride))
    return net.conv_norm(x, f"{block}.conv2", f"{block}.bn2", width, 3)


def _bottleneck_branch(net: Builder, x: str, block: str, width: int, stride: int) -> str:
    x = net.activate(net.conv_norm(x, f"{block}.conv1", f"{block}.bn1", width, 1))
    x = net.activate(net.conv_norm(x, f"{block}.conv2", f"{block}.bn2", width, 3, stride))
    return net.conv_norm(x, f"{block}.conv3", f"{block}.bn3", 4 * width, 1)


def _inverted_branch(net: Builder, x: str, block: str, wide: int, outputs: int, stride: int) -> str:
    x = net.activate(net.conv_norm(x, f"{block}.conv_pw", f"{block}.bn1", wide, 1), "ReLU6")
    x = net.conv_norm(x, f"{block}.conv_dw", f"{block}.bn2", wide, 3, stride, group=wide)
    return net.conv_norm(net.activate(x, "ReLU6"), f"{block}.conv_pwl", f"{block}.bn3", outputs, 1)
