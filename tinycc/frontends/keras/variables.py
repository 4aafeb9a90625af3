"""Which variables each layer has, and where each container keeps them. Both identify a variable only by its place."""

import re
from collections import defaultdict
from itertools import count, takewhile
from typing import Any

import numpy as np

from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.frontends.keras.hdf5 import Contents
from tinycc.frontends.keras.model import Layer

Slot = tuple[Layer, str]
Group = dict[str, Any]

_OWNERS = {
    ("kernel", "bias"): ["Dense", "EinsumDense", "Conv1D", "Conv2D", "Conv1DTranspose", "Conv2DTranspose"],
    ("depthwise_kernel", "bias"): ["DepthwiseConv1D", "DepthwiseConv2D"],
    ("depthwise_kernel", "pointwise_kernel", "bias"): ["SeparableConv1D", "SeparableConv2D"],
    ("kernel", "recurrent_kernel", "bias"): ["SimpleRNNCell", "LSTMCell", "GRUCell"],
    ("gamma", "beta", "moving_mean", "moving_variance"): ["BatchNormalization"],
    ("gamma", "beta"): ["LayerNormalization", "GroupNormalization"],
    ("gamma",): ["RMSNormalization"],
    ("mean", "variance", "count"): ["Normalization"],
    ("embeddings",): ["Embedding"],
    ("alpha",): ["PReLU"],
    ("scale", "concat_score_weight"): ["Attention", "AdditiveAttention"],
}
VARIABLES = {kind: names for names, kinds in _OWNERS.items() for kind in kinds}
SWITCHES = {"bias": "use_bias", "gamma": "scale", "beta": "center", "scale": "use_scale"}
RENORM_STATISTICS = ("moving_stddev", "renorm_mean", "renorm_stddev")
STATISTICS = ("moving_mean", "moving_variance", "mean", "variance", "count", *RENORM_STATISTICS)
PRUNED = ("kernel", "recurrent_kernel", "pointwise_kernel", "embeddings")
QUANTIZE_WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2")
OPTIMIZATION_LAYERS = ("PruneLowMagnitude", "QuantizeLayer", *QUANTIZE_WRAPPERS)
RANGE_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
RANGE_AFTER = ("linear", "relu", "swish", "gelu")
RANGE_AFTER_LAYER = ("relu", "swish", "gelu", "relu6")


def declare(layer: Layer) -> None:
    """Name the layer's own variables in Keras's order, and take the settings that switch them off from its config."""
    config = layer.config
    names = [x for x in VARIABLES.get(layer.kind, ()) if x not in SWITCHES or config.pop(SWITCHES[x], True)]
    if layer.kind == "EinsumDense" and not config["bias_axes"]:
        names.remove("bias")
    elif "concat_score_weight" in names and config.get("score_mode") != "concat":
        names.remove("concat_score_weight")
    elif layer.kind == "Normalization" and config.get("mean") is not None:
        names = []
    elif layer.kind == "BatchNormalization" and config.pop("renorm", False):
        names += RENORM_STATISTICS
    elif layer.kind == "PruneLowMagnitude":
        names = [f"{role}_{index}" for index in range(len(pruned(layer))) for role in ("mask", "threshold")] + ["step"]
    elif layer.kind == "QuantizeLayer":
        names = ["output_min", "output_max", "step"] if config["quantizer"] else ["step"]
    elif layer.kind in QUANTIZE_WRAPPERS:
        names = ["step", *(f"{name}_{end}" for name in _ranges(layer) for end in ("min", "max"))]
    layer.variables = names


def pruned(wrapper: Layer) -> list[Slot]:
    return [(layer, name) for layer in wrapper.child("layer").walk() for name in layer.variables if name in PRUNED]


def wrapped_activation(wrapper: Layer) -> Any:
    """The activation of the layer in a quantization wrapper."""
    match wrapper.child("layer").config.get("activation"):
        case {"class_name": "QuantizeAwareActivation", "config": {"activation": activation}} | activation:
            return activation


def _quantized_weights(wrapper: Layer) -> list[str]:
    return list(wrapper.config["quantize_config"]["config"].get("weight_attrs", []))


def _ranges(wrapper: Layer) -> list[str]:
    """The tensors whose range a quantization wrapper has learned."""
    scheme, activation = wrapper.config["quantize_config"], wrapped_activation(wrapper)
    settings, names = scheme["config"], _quantized_weights(wrapper)
    if settings.get("activation_attrs"):
        names += ["pre_activation"] * (activation in RANGE_BEFORE) + ["post_activation"] * (activation in RANGE_AFTER)
    if scheme["class_name"].endswith("ActivationQuantizeConfig"):
        return names + ["output"] * (settings.get("quantize_output", True) and activation in RANGE_AFTER_LAYER)
    return names + ["output"] * settings.get("quantize_output", False)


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
        trained.sort(key=lambda slot: slot[1] in _quantized_weights(layer))
    if not layer.trainable and layer.kind not in OPTIMIZATION_LAYERS:
        in_tree_order = [(owner, name) for owner in layer.walk() for name in owner.variables]
        trained, frozen = [], in_tree_order if layer.version == 3 else trained + frozen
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
    _bind_group(model, root, set())


def _bind_group(layer: Layer, group: Group, bound: set[Layer]) -> None:
    bound.add(layer)
    if layer.kind in QUANTIZE_WRAPPERS:
        _bind_quantize_wrapper(layer, group)
        return
    # A pruning wrapper lists its layer's weights again, before its own.
    repeated = len(pruned(layer)) if layer.kind == "PruneLowMagnitude" else 0
    _assign([(layer, name) for name in layer.variables], _own_arrays(group)[repeated:], layer)
    for attribute, children in layer.children.items():
        if isinstance(children, Layer):
            if children not in bound:
                _bind_group(children, group.get(attribute, {}), bound)
            continue
        by_class = _by_class(group.get(attribute, {}))
        for child in children:
            if any(owner.variables and owner not in bound for owner in child.walk()):
                _bind_group(child, (by_class[child.kind.lower()] or [{}]).pop(), bound)
        require(not any(by_class.values()), f"{layer.name!r} has weights that no layer uses; save the model again")


def _bind_quantize_wrapper(wrapper: Layer, group: Group) -> None:
    """The wrapper takes the weights that it quantizes away from its layer, and lists them just before its own."""
    inner, quantized = wrapper.child("layer"), _quantized_weights(wrapper)
    taken = [(inner, name) for name in quantized] + [(wrapper, name) for name in wrapper.variables]
    _assign(taken, _own_arrays(group)[-len(taken) :], wrapper)
    kept = [(inner, name) for name in inner.variables if name not in quantized]
    _assign(kept, _own_arrays(group.get("layer", {})), inner)


def _own_arrays(group: Group) -> list[Array]:
    arrays = group.get("vars", {})
    return [arrays[str(index)] for index in range(len(arrays))]


def _by_class(container: Group) -> defaultdict[str, list[Group]]:
    """Members are named by class and number, as in `conv2d_3`. Each class's are listed from last to first."""
    members = defaultdict(list)
    numbered = [(re.sub(r"_\d+$", "", name), name) for name in container]
    for stem, name in sorted(numbered, key=lambda pair: (len(pair[1]), pair[1]), reverse=True):
        members[stem.replace("_", "")].append(container[name])
    return members
