"""The hub models in PyTorch, with their structure read from the checkpoint's own keys."""

from torch.nn import functional


def conv_norm(state, x, conv, norm, stride=1):
    weight = state[f"{conv}.weight"]
    groups = x.shape[1] // weight.shape[1]
    x = functional.conv2d(x, weight, None, stride, weight.shape[2] // 2, groups=groups)
    parts = ("running_mean", "running_var", "weight", "bias")
    return functional.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts))


def blocks(state, suffix):
    return sorted(key.removesuffix(suffix) for key in state if key.endswith(suffix))


def resnet(state, x):
    """Return the pooled features and the logits."""
    x = functional.max_pool2d(conv_norm(state, x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in blocks(state, ".conv1.weight"):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        depth, strided = (3, 2) if f"{block}.conv3.weight" in state else (2, 1)
        y = x
        for i in range(1, depth + 1):
            step = stride if i == strided else 1
            y = conv_norm(state, y, f"{block}.conv{i}", f"{block}.bn{i}", step)
            y = y.relu() if i < depth else y
        if f"{block}.downsample.0.weight" in state:
            x = conv_norm(state, x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    pooled = x.mean((2, 3))
    return pooled, functional.linear(pooled, state["fc.weight"], state["fc.bias"])


def mobilenet_v2(state, x):
    """Return the pooled features and the logits."""
    x = functional.relu6(conv_norm(state, x, "conv_stem", "bn1", 2))
    for block in blocks(state, ".conv_dw.weight"):
        stride = 2 if block in ("blocks.1.0", "blocks.2.0", "blocks.3.0", "blocks.5.0") else 1
        convs = ("dw", "pw") if block == "blocks.0.0" else ("pw", "dw", "pwl")
        y = x
        for i, conv in enumerate(convs, start=1):
            step = stride if conv == "dw" else 1
            y = conv_norm(state, y, f"{block}.conv_{conv}", f"{block}.bn{i}", step)
            y = functional.relu6(y) if i < len(convs) else y
        x = x + y if x.shape == y.shape else y
    pooled = functional.relu6(conv_norm(state, x, "conv_head", "bn2")).mean((2, 3))
    return pooled, functional.linear(pooled, state["classifier.weight"], state["classifier.bias"])
