"""Operators that are one of the IR's elementwise functions."""

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.layer import CLAMPS, Layer, Lowering


def _function(name: str) -> Lowering:
    return lambda layer: layer.apply(Elementwise(name, clamp=layer.clamp()), *layer.inputs())


def _quantize(layer: Layer) -> Value:
    x = layer.scope.stored(layer.tensor(0))
    return layer.apply(Elementwise("convert"), x, like=stored_type(layer.operator.outputs[0]))


LOWERINGS: dict[str, Lowering] = {
    "ADD": _function("add"),
    "MUL": _function("mul"),
    "SUB": _function("sub"),
    "LOGISTIC": _function("logistic"),
    "HARD_SWISH": _function("hard_swish"),
    "RELU": lambda layer: layer.apply(Elementwise("convert", clamp=CLAMPS[1]), layer.input()),
    "QUANTIZE": _quantize,
    "DEQUANTIZE": _quantize,
}
