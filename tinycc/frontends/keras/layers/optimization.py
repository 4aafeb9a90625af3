"""The wrappers of TensorFlow's model optimization toolkit: pruning and quantization-aware training."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, round_half_away
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization
from tinycc.frontends.keras import variables
from tinycc.frontends.keras.call import Arrangement, Call, Rule, integer
from tinycc.frontends.keras.layers.activations import activate
from tinycc.frontends.keras.model import Config

_VARIANTS = ("", "Conv", "ConvTranspose", "Activation", "Output")
SCHEMES = ("NoOpQuantizeConfig", *(f"Default{bits}Bit{kind}QuantizeConfig" for bits in "8N" for kind in _VARIANTS))
QUANTIZERS = ("AllValuesQuantizer", "MovingAverageQuantizer", "LastValueQuantizer")
SCHEDULES = ("ConstantSparsity", "PolynomialDecay")
HELPER_CLASSES = (*SCHEMES, *QUANTIZERS, *SCHEDULES, "QuantizeAwareActivation", "NoOpActivation")


@dataclass(frozen=True)
class _Grid:
    """The signed integers, from `least` to `greatest`, that a fake quantization rounds to."""

    scales: Array
    zero_points: Array
    least: int
    greatest: int

    @classmethod
    def learned(cls, call: Call, name: str, bits: int, narrow: bool) -> "_Grid":
        """As TensorFlow does, shift the range so that zero is on the grid."""
        require(2 <= integer(bits) <= 16, f"it cannot quantize to {bits} bits")
        low, high = call.layer.weights[f"{name}_min"], call.layer.weights[f"{name}_max"]
        half, first = 1 << (bits - 1), int(bool(narrow))
        scales = np.maximum((high - low) / np.float32(2 * half - 1 - first), np.float32(1e-12))
        require(np.isfinite(scales).all() and (low <= high).all(), f"the range that it learned for {name} is not valid")
        zero_points = round_half_away(np.clip(first - low / scales, first, 2 * half - 1)).astype(np.int64) - half
        return cls(scales, zero_points, first - half, half - 1)

    def round_trip(self, call: Call, x: Value) -> Value:
        scale, zero_point = float(self.scales.item()), int(self.zero_points.item())
        dtype = DType.INT8 if self.greatest <= DType.INT8.bounds[1] else DType.INT16
        ends = (self.least - zero_point) * scale, (self.greatest - zero_point) * scale
        op = Elementwise("convert", clamp=NO_CLAMP if (self.least, self.greatest) == dtype.bounds else ends)
        return call.cast(call.builder.apply(op, x, dtype=dtype, quant=Quantization.per_tensor(scale, zero_point)))

    def constant(self, weights: Array, arrange: Arrangement) -> Value:
        """Ranges are for all the weights, or for each index of Keras's last axis."""
        require(self.greatest <= DType.INT8.bounds[1], "its weights cannot have more than 8 bits")
        low, high = ((end - self.zero_points).astype(np.float32) * self.scales for end in (self.least, self.greatest))
        steps = np.floor((np.clip(weights, low, high) - low) / self.scales + 0.5) + self.least
        data = np.ascontiguousarray(arrange(steps), np.int8)
        scales, zero_points = (
            tuple(arrange(np.broadcast_to(field, weights.shape)).reshape(len(data), -1)[:, 0])
            for field in (self.scales, self.zero_points)
        )
        quant = Quantization(scales, zero_points, 0) if self.scales.ndim else Quantization(scales[:1], zero_points[:1])
        return Value.constant(data, quant=quant)


def _quantize_layer(call: Call, x: Value, quantizer: Config | None) -> Value:
    if not quantizer:
        return x
    call.expect(quantizer["class_name"] in QUANTIZERS, f"the quantizer {quantizer['class_name']}")
    settings = quantizer["config"]
    call.expect(not settings["per_axis"], "a range for each channel")
    return _Grid.learned(call, "output", settings["num_bits"], settings["narrow_range"]).round_trip(call, x)


def _quantize_wrapper(call: Call, inputs: Any, quantize_config: Config, **forwarded: Any) -> Any:
    scheme, settings, inner = quantize_config["class_name"], quantize_config["config"], call.layer.child("layer")
    call.expect(scheme in SCHEMES, f"the custom scheme {scheme}")
    weights, activations = settings.get("weight_attrs", []), settings.get("activation_attrs", [])
    is_known = inner.kind == "Dense" or re.fullmatch(r"\w*Conv[12]D\w*", inner.kind)
    call.expect(is_known or not (weights or activations), f"a quantized {inner.kind}")

    def rounded(name: str, x: Value) -> Value:
        if f"{name}_min" not in call.layer.variables:
            return x
        return _Grid.learned(call, name, settings.get("num_bits_activation", 8), narrow=False).round_trip(call, x)

    bits = settings.get("num_bits_weight", 8)
    quantizers = {name: _Grid.learned(call, name, bits, narrow=True).constant for name in weights}
    inner_call = replace(call, layer=inner, quantizers=quantizers)
    if not activations:
        return rounded("output", inner_call.run(inputs, **forwarded))
    y = rounded("pre_activation", inner_call.run(inputs, activation=None, **forwarded))
    match variables.wrapped_activation(call.layer):
        case {"class_name": "NoOpActivation"}:
            pass
        case activation:
            y = activate(call, y, activation)
    return rounded("output", rounded("post_activation", y))


def _prune(call: Call, inputs: Any, **forwarded: Any) -> Any:
    for index, (layer, name) in enumerate(variables.pruned(call.layer)):
        layer.weights[name] = layer.weights[name] * call.weight(f"mask_{index}", *layer.weights[name].shape)
    return call.on(call.layer.child("layer")).run(inputs, **forwarded)


LAYERS: dict[str, Rule] = {
    "QuantizeLayer": _quantize_layer,
    "QuantizeWrapper": _quantize_wrapper,
    "QuantizeWrapperV2": _quantize_wrapper,
    "PruneLowMagnitude": _prune,
}
