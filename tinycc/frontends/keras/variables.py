"""Which variables each layer has. A saved model does not say: it identifies a variable only by its place."""

from typing import Any

from tinycc.frontends.keras.model import Layer

Slot = tuple[Layer, str]

_OWNERS = {
    ("kernel", "bias"): ["Dense", "EinsumDense", "Conv1D", "Conv2D", "Conv3D", "Conv1DTranspose", "Conv2DTranspose"],
    ("depthwise_kernel", "bias"): ["DepthwiseConv1D", "DepthwiseConv2D"],
    ("depthwise_kernel", "pointwise_kernel", "bias"): ["SeparableConv1D", "SeparableConv2D"],
    ("kernel", "recurrent_kernel", "bias"): ["SimpleRNNCell", "LSTMCell", "GRUCell"],
    ("gamma", "beta", "moving_mean", "moving_variance"): ["BatchNormalization", "SyncBatchNormalization"],
    ("gamma", "beta"): ["LayerNormalization", "GroupNormalization"],
    ("gamma",): ["RMSNormalization"],
    ("mean", "variance", "count"): ["Normalization"],
    ("embeddings",): ["Embedding"],
    ("real_kernel", "imag_kernel"): ["STFTSpectrogram"],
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
    elif layer.kind == "STFTSpectrogram" and config["mode"] in ("real", "imag"):
        names = [f"{config['mode']}_kernel"]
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


def quantized_weights(wrapper: Layer) -> list[str]:
    return list(wrapper.config["quantize_config"]["config"].get("weight_attrs", []))


def _ranges(wrapper: Layer) -> list[str]:
    """The tensors whose range a quantization wrapper has learned."""
    scheme, activation = wrapper.config["quantize_config"], wrapped_activation(wrapper)
    settings = scheme["config"]
    if scheme["class_name"].endswith("ActivationQuantizeConfig"):
        has_output = settings.get("quantize_output", True) and activation in RANGE_AFTER_LAYER
    else:
        has_output = settings.get("quantize_output", False)
    learned = {
        "pre_activation": settings.get("activation_attrs") and activation in RANGE_BEFORE,
        "post_activation": settings.get("activation_attrs") and activation in RANGE_AFTER,
        "output": has_output,
    }
    return quantized_weights(wrapper) + [name for name, is_learned in learned.items() if is_learned]
