"""Gives each layer its weights, from where each of Keras's two containers keeps them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.frontends.keras.hdf5 import Contents
from tinycc.frontends.keras.model import Layer
from tinycc.frontends.keras.variables import (
    OPTIMIZATION_LAYERS,
    QUANTIZE_WRAPPERS,
    STATISTICS,
    VARIABLES,
    Slot,
    pruned,
    quantized_weights,
)

Group = dict[str, Any]
Bound = defaultdict[tuple[str, str], list[Layer]]
"""The layers that have their weights, by class and name."""


class _Member(NamedTuple):
    number: int
    group: Group


def _assign(slots: list[Slot], arrays: list[Array], owner: Layer) -> None:
    message = f"layer {owner.name!r} has {len(arrays)} saved weights, where a {owner.kind} like it has {len(slots)}"
    require(len(slots) == len(arrays), f"{message}; if it is not a custom layer, save the model again")
    for (layer, name), array in zip(slots, arrays, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            layer.weights[name] = array.astype(np.float32, copy=False)


def bind_by_name(model: Layer, contents: Contents) -> None:
    """An .h5 file lists the weights of each outermost layer: those being trained, then the rest."""
    for layer in model.sublayers():
        group = f"model_weights/{layer.name}"
        chunks = takewhile(bool, (contents.texts.get((group, f"weight_names{index}")) for index in count()))
        names = contents.texts.get((group, "weight_names")) or [name for chunk in chunks for name in chunk or ()]
        trained, frozen = _listed(layer, {})
        _assign(trained + frozen, [contents.arrays[f"{group}/{name}"] for name in names], layer)


def _listed(layer: Layer, known: dict[Layer, tuple[list[Slot], list[Slot]]]) -> tuple[list[Slot], list[Slot]]:
    """Keras's `trainable_weights` and `non_trainable_weights`."""
    if layer in known:
        return known[layer]
    trainable = layer.kind in VARIABLES
    trained = [(layer, name) for name in layer.variables if trainable and name not in STATISTICS]
    frozen = [(layer, name) for name in layer.variables if not trainable or name in STATISTICS]
    inner = [_listed(child, known) for child in layer.sublayers()]
    trained += [slot for slots, _ in inner for slot in slots]
    inner_frozen = [slot for _, slots in inner for slot in slots]
    frozen = inner_frozen + frozen if layer.kind in OPTIMIZATION_LAYERS else frozen + inner_frozen
    if layer.kind == "QuantizeWrapper":
        trained.sort(key=lambda slot: slot[1] in quantized_weights(layer))
    if not layer.trainable and layer.kind not in OPTIMIZATION_LAYERS:
        in_tree_order = [(owner, name) for owner in layer.walk() for name in owner.variables]
        trained, frozen = [], trained + frozen if layer.version == 2 and layer.network else in_tree_order
    known[layer] = list(dict.fromkeys(trained)), list(dict.fromkeys(frozen))
    return known[layer]


def bind_by_path(model: Layer, contents: Contents) -> None:
    """A .keras file keeps each layer's weights under the attributes that lead to it, the first time it is reached."""
    root: Group = {}
    for path, array in contents.arrays.items():
        *parents, leaf = re.split(r"[/\\]", path.replace("_layer_checkpoint_dependencies", "layers"))
        group = root
        for parent in parents:
            group = group.setdefault(parent.lstrip("_"), {})
        group[leaf] = array
    _bind_group(model, root, defaultdict(list))


def _bind_group(layer: Layer, group: Group, bound: Bound) -> None:
    if layer.kind in QUANTIZE_WRAPPERS:
        _bind_quantize_wrapper(layer, group)
        return
    # A pruning wrapper lists its layer's weights again, before its own.
    repeated = len(pruned(layer)) if layer.kind == "PruneLowMagnitude" else 0
    _assign([(layer, name) for name in layer.variables], _own_arrays(group)[repeated:], layer)
    for attribute, children in layer.children.items():
        if isinstance(children, list):
            _bind_container(children, _by_class(group.get(attribute, {})), bound)
        elif _lacks_weights(children):
            _bind_group(children, group.get(attribute, {}), bound)


def _bind_container(layers: list[Layer], members: defaultdict[str, list[_Member]], bound: Bound) -> None:
    """Keras does not always mark a layer that several models share, but it saves its weights only the first time.

    Keras 3 then leaves a gap in its numbering. Keras 2 does not, so only the count of its members tells.
    """
    waiting = Counter(layer.kind for layer in layers if _lacks_weights(layer))
    numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
    borrowed = set()
    for layer in layers:
        number, left, twins = next(numbers[layer.kind]), members[layer.kind.lower()], bound[layer.kind, layer.name]
        if not _lacks_weights(layer):
            continue
        if layer.version == 3:
            is_saved = bool(left) and left[-1].number == number
        else:
            is_saved = bool(left) and (len(left) >= waiting[layer.kind] or len(twins) != 1)
            message = f"the file does not say which layers named {layer.name!r} are the same; save the model as .h5"
            require(not (is_saved and twins and layer.kind in borrowed), message)
        if is_saved or len(twins) != 1:
            _bind_group(layer, left.pop().group if is_saved else {}, bound)
            twins.append(layer)
        else:
            borrowed.add(layer.kind)
            for copy, original in zip(layer.walk(), twins[0].walk(), strict=True):
                copy.weights = original.weights
        waiting[layer.kind] -= 1
    require(not any(members.values()), "the file has weights that no layer uses; save the model again")


def _lacks_weights(layer: Layer) -> bool:
    return any(owner.variables and not owner.weights for owner in layer.walk())


def _bind_quantize_wrapper(wrapper: Layer, group: Group) -> None:
    """The wrapper takes the weights that it quantizes away from its layer, and lists them just before its own."""
    inner, quantized = wrapper.child("layer"), quantized_weights(wrapper)
    taken = [(inner, name) for name in quantized] + [(wrapper, name) for name in wrapper.variables]
    _assign(taken, _own_arrays(group)[-len(taken) :], wrapper)
    kept = [(inner, name) for name in inner.variables if name not in quantized]
    _assign(kept, _own_arrays(group.get("layer", {})), inner)


def _own_arrays(group: Group) -> list[Array]:
    arrays = group.get("vars", {})
    return [arrays[str(index)] for index in range(len(arrays))]


def _by_class(container: Group) -> defaultdict[str, list[_Member]]:
    """Members are named by class and number, as in `conv2d_3`. Each class's are listed from last to first."""
    members = defaultdict(list)
    for name, group in container.items():
        *words, last = name.split("_")
        stem, number = (words, int(last)) if last.isdecimal() else ([*words, last], 0)
        members["".join(stem)].append(_Member(number, group))
    for listed in members.values():
        listed.sort(key=lambda member: -member.number)
    return members
