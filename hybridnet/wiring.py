"""From a definition to the layers that a net runs: state rules, checks and Split layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hybridnet.errors import ModelError, did_you_mean
from hybridnet.formats import schema
from hybridnet.formats.prototxt import Definition


@dataclass
class _Value:
    """What one top of one layer holds. Working in place makes a new value under the old name."""

    producer: schema.Message
    top_index: int
    loss_weight: float
    readers: list[tuple[schema.Message, int]] = field(default_factory=list)  # With bottom index.

    @property
    def reads(self) -> int:
        return len(self.readers) + bool(self.loss_weight)


def wire(
    definition: Definition, phase: int, level: int = 0, stages: Sequence[str] = ()
) -> list[schema.Message]:
    """Return copies of the LayerParameters that make up the net in that state, in running order.

    As in Caffe, a blob that is read more than once gains a Split layer, so that each gradient has
    one writer. ``phase`` and ``level`` replace the definition's own; ``stages`` add to its own.
    """
    state = schema.NetState(phase=phase, level=level, stage=[*definition.net.state.stage, *stages])
    layers = [_copy(layer) for layer in definition.net.layer if _is_in(definition, layer, state)]
    if not layers:
        raise ModelError(
            f"{definition.locate(definition.net.layer[0])}: the include and exclude rules leave "
            f"out this layer and every other in {_describe(state)}."
        )

    latest: dict[str, _Value] = {}
    produced = []
    for layer in layers:
        _check_counts(definition, layer)
        for index, name in enumerate(layer.bottom):
            if name not in latest:
                raise _missing_bottom(definition, layer, name, list(latest), state)
            latest[name].readers.append((layer, index))
        produced.append([_write(definition, layer, i, latest) for i in range(len(layer.top))])

    wired = []
    names = set(latest)
    for layer, values in zip(layers, produced, strict=True):
        wired.append(layer)
        for split in (_split(value) for value in values if value.reads > 1):
            if taken := names.intersection(split.top):
                raise ModelError(
                    f"{definition.locate(layer)}: splitting its top {split.bottom[0]!r} makes a "
                    f"blob {min(taken)!r}, but another blob has that name. Rename one of them."
                )
            names.update(split.top)
            wired.append(split)
    for layer in wired:
        if not layer.HasField("phase"):
            layer.phase = phase
    return wired


def _copy(layer: schema.Message) -> schema.Message:
    copy = schema.LayerParameter()
    copy.CopyFrom(layer)
    return copy


def _is_in(definition: Definition, layer: schema.Message, state: schema.Message) -> bool:
    if layer.include and layer.exclude:
        raise ModelError(
            f"{definition.locate(layer)}: it has both include and exclude rules. Keep one kind."
        )
    if layer.include:
        return any(_meets(state, rule) for rule in layer.include)
    return not any(_meets(state, rule) for rule in layer.exclude)


def _meets(state: schema.Message, rule: schema.Message) -> bool:
    return (
        (not rule.HasField("phase") or state.phase == rule.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and all(stage in state.stage for stage in rule.stage)
        and not any(stage in state.stage for stage in rule.not_stage)
    )


def _describe(state: schema.Message) -> str:
    phase = schema.Phase.Name(state.phase)
    return f"phase {phase} (level {state.level}, stages {list(state.stage)})"


def _check_counts(definition: Definition, layer: schema.Message) -> None:
    tops = len(layer.top) or 1  # A loss layer that names no top is given one.
    for name, end, count in (
        ("loss_weight", "top", tops),
        ("propagate_down", "bottom", len(layer.bottom)),
    ):
        given = len(getattr(layer, name))
        if given not in (0, count):
            raise ModelError(
                f"{definition.locate(layer)}: it has {given} {name!r} for "
                f"{len(getattr(layer, end))} {end!r}. Give one for each {end}, or none."
            )


def _missing_bottom(
    definition: Definition,
    layer: schema.Message,
    name: str,
    known: list[str],
    state: schema.Message,
) -> ModelError:
    makers = [x for x in definition.net.layer if name in x.top and name not in x.bottom]
    if present := [maker for maker in makers if _is_in(definition, maker, state)]:
        hint = f" Layer {present[0].name!r} does, further down: move it up."
    elif makers:
        hint = f" Layer {makers[0].name!r} does, but its rules leave it out in {_describe(state)}."
    else:
        hint = did_you_mean(name, known)
    return ModelError(
        f"{definition.locate(layer)}: no earlier layer produces its bottom {name!r}.{hint}"
    )


def _write(
    definition: Definition, layer: schema.Message, index: int, latest: dict[str, _Value]
) -> _Value:
    """Record that a top now holds a new value, if it may replace what it held."""
    name = layer.top[index]
    if old := latest.get(name):
        in_place = layer.bottom[index : index + 1] == [name]
        if not in_place:
            raise ModelError(
                f"{definition.locate(layer)}: its top {name!r} is already produced by layer "
                f"{old.producer.name!r}. Rename one of them."
            )
        if old.reads > 1:
            other = "a loss weight" if old.loss_weight else f"layer {old.readers[0][0].name!r}"
            raise ModelError(
                f"{definition.locate(layer)}: it works in place on {name!r}, which {other} also "
                "reads. Give its top a new name."
            )
    latest[name] = _Value(layer, index, layer.loss_weight[index] if layer.loss_weight else 0.0)
    return latest[name]


def _split(value: _Value) -> schema.Message:
    """Return the Split layer for a value, and point each reader at a top of its own."""
    blob = value.producer.top[value.top_index]
    name = f"{blob}_{value.producer.name}_{value.top_index}_split"
    tops = [f"{name}_{index}" for index in range(value.reads)]
    split = schema.LayerParameter(name=name, type="Split", bottom=[blob], top=tops)
    if value.loss_weight:
        # The first top carries the loss. Caffe takes every weight off the producer, not just this.
        split.loss_weight.extend([value.loss_weight] + [0.0] * len(value.readers))
        value.producer.ClearField("loss_weight")
    for (reader, index), top in zip(value.readers, tops[-len(value.readers) :], strict=True):
        reader.bottom[index] = top
    return split
