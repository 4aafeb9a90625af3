"""Operators that are one of the IR's elementwise functions."""

from dataclasses import replace
from functools import partial, reduce

from tinycc.compiler.fixed_point import Clamp, dequantize, quantize
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Quantization
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.tflite.layer import CONVERT, RELU, RELU6, RELU_N1_TO_1, Layer, Lowering, element_type

SUM_HEADROOM = 19
"""The bits by which TFLM shifts the terms of an int8 ADD_N or CUMSUM."""
GREATEST_SUM = (1 << (31 - SUM_HEADROOM)) - 1


def _apply(layer: Layer, function: str, alpha: float = 0.0) -> Value:
    return layer.apply(Elementwise(function, alpha, layer.clamp()), *layer.inputs())


def _function(name: str, alpha: float = 0.0) -> Lowering:
    return lambda layer: _apply(layer, name, alpha)


def _on_stored(name: str) -> Lowering:
    """TFLite picks among stored integers whatever their scales."""

    def lowering(layer: Layer) -> Value:
        *condition, a, b = (layer.input(index) for index in range(3 if name == "select" else 2))
        if layer.operator.kind == "SELECT" and condition[0].type.rank == 1:
            condition = [shapes.expand_dims(layer.builder, condition[0], *range(1, a.type.rank))]
        return layer.apply(Elementwise(name), *condition, *(layer.with_quant(x, layer.result.quant) for x in (a, b)))

    return lowering


def _relu(clamp: Clamp) -> Lowering:
    return lambda layer: layer.apply(Elementwise("convert", clamp=clamp), layer.input())


def _quantize(layer: Layer) -> Value:
    x, result = layer.stored_input(), layer.stored_result
    require(result.quant, "its result has no scale")
    if x.is_constant and x.type.dtype.is_float:
        verify_type(result.with_shape(x.type.shape))
        return Value.constant(quantize(x.array, result), layer.builder.layer_name, result.quant)
    return layer.apply(CONVERT, x, like=result)


def _dequantize(layer: Layer) -> Value:
    if not layer.stored_input().is_constant:
        return layer.apply(CONVERT, layer.stored_input())
    x = layer.input()
    real = layer.session.once(("real", x), lambda: Value.constant(dequantize(x.array, x.type), x.name))
    if x.type.dtype == DType.FLOAT16 or (x.type.dtype == DType.INT8 and x.type.quant):
        layer.session.compressed[real] = x
    return real


def _cast(layer: Layer) -> Value:
    """It converts the stored numbers, whatever they stand for."""
    x = layer.input() if layer.tensor(0).element == "float64" else layer.stored_input()  # Such a port is float32.
    x = layer.with_quant(x, None)
    return layer.apply(CONVERT, x, like=replace(layer.stored_result, quant=None))


def _add_n(layer: Layer) -> Value:
    first, *rest = layer.inputs()
    if first.type.dtype != DType.INT8:
        return reduce(partial(layer.apply, Elementwise("add")), rest, first)
    require(len(rest) < 128 and all(x.type.scale == first.type.scale for x in rest), "its operands must share a scale")
    wide = element_type(DType.INT16, first.type.scale)
    total = reduce(partial(layer.apply, Elementwise("add"), like=wide), rest, first)
    return requantize_sum(layer, centred_steps(layer, total), first.type.scale)


def centred_steps(layer: Layer, x: Value) -> Value:
    """Quantized elements less their zero point, as plain int32."""
    return layer.with_quant(layer.apply(CONVERT, x, like=element_type(DType.INT32, x.type.scale)), None)


def requantize_sum(layer: Layer, steps: Value, scale: float) -> Value:
    """With TFLM's headroom, and so its rounding, if the result saturates before that overflows."""
    if 255 * layer.result.scale <= GREATEST_SUM * scale:
        steps = layer.builder.elementwise("convert", steps, clamp=(-GREATEST_SUM, GREATEST_SUM))
        steps, scale = layer.builder.elementwise("mul", steps, 1 << SUM_HEADROOM), scale / (1 << SUM_HEADROOM)
    return layer.apply(CONVERT, layer.with_quant(steps, Quantization.per_tensor(scale)))


def _div(layer: Layer) -> Value:
    return _apply(layer, "div" if layer.result.quant or layer.result.dtype.is_float else "truncated_div")


LOWERINGS: dict[str, Lowering] = {
    "ABS": _function("abs"),
    "ADD": _function("add"),
    "ADD_N": _add_n,
    "ATAN2": _function("atan2"),
    "CAST": _cast,
    "CEIL": _function("ceil"),
    "COS": _function("cos"),
    "DENSIFY": lambda layer: layer.constant(0),
    "DEQUANTIZE": _dequantize,
    "DIV": _div,
    "ELU": _function("elu", 1.0),
    "EQUAL": _function("equal"),
    "EXP": _function("exp"),
    "FLOOR": _function("floor"),
    "FLOOR_DIV": _function("floor_div"),
    "FLOOR_MOD": _function("floor_mod"),
    "GELU": lambda layer: _apply(layer, "gelu_tanh" if layer.option("approximate") else "gelu"),
    "GREATER": _function("greater"),
    "GREATER_EQUAL": _function("greater_equal"),
    "HARD_SWISH": _function("hard_swish"),
    "LEAKY_RELU": lambda layer: _apply(layer, "leaky_relu", float(layer.option("alpha"))),
    "LESS": _function("less"),
    "LESS_EQUAL": _function("less_equal"),
    "LOG": _function("log"),
    "LOGICAL_AND": _function("logical_and"),
    "LOGICAL_NOT": _function("logical_not"),
    "LOGICAL_OR": _function("logical_or"),
    "LOGISTIC": _function("logistic"),
    "MAXIMUM": _on_stored("maximum"),
    "MINIMUM": _on_stored("minimum"),
    "MUL": _function("mul"),
    "NEG": _function("neg"),
    "NOT_EQUAL": _function("not_equal"),
    "POW": _function("pow"),
    "PRELU": _function("prelu"),
    "QUANTIZE": _quantize,
    "RELU": _relu(RELU),
    "RELU6": _relu(RELU6),
    "RELU_0_TO_1": _relu((0.0, 1.0)),
    "RELU_N1_TO_1": _relu(RELU_N1_TO_1),
    "ROUND": _function("round"),
    "RSQRT": _function("rsqrt"),
    "SELECT": _on_stored("select"),
    "SELECT_V2": _on_stored("select"),
    "SIGN": _function("sign"),
    "SIN": _function("sin"),
    "SQRT": _function("sqrt"),
    "SQUARE": _function("square"),
    "SQUARED_DIFFERENCE": _function("squared_difference"),
    "SUB": _function("sub"),
    "TANH": _function("tanh"),
}
