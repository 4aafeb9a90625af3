"""Lowers ONNX's elementwise operators."""

import math
from functools import reduce

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.onnx.layer import Layer, ValueLowering, cast
from tinycc.frontends.onnx.reading import element_type

FUNCTIONS = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "Ceil": "ceil",
    "Cos": "cos",
    "Equal": "equal",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Mish": "mish",
    "Mul": "mul",
    "Neg": "neg",
    "Not": "logical_not",
    "Or": "logical_or",
    "Round": "round",
    "Sigmoid": "logistic",
    "Sign": "sign",
    "Sin": "sin",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Sqrt": "sqrt",
    "Sub": "sub",
    "Tanh": "tanh",
    "Where": "select",
    "Xor": "not_equal",
}
"""The operators that are one of the IR's functions as they stand."""

FUNCTIONS_OF_ALPHA = {"Elu": ("elu", 1.0), "LeakyRelu": ("leaky_relu", 0.01)}
VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
SELU_ALPHA, SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
FIRST_SELU_ALPHA, FIRST_SELU_GAMMA = 1.6732, 1.0507
"""The defaults before opset 6."""


def _operands(layer: Layer) -> list[Value]:
    """The inputs, of which a dequantized constant keeps its int8 form beside a computed tensor."""
    values = layer.all_inputs()
    if not all(value.is_constant for value in values):
        values = [layer.weights(index, None) for index in range(len(values))]
    if layer.opset < 7 and layer.flag("broadcast") and "axis" in layer.attributes:
        a, b = values
        trailing = a.type.rank - layer.axis(a.type.rank) - b.type.rank
        values[1] = layer.builder.reshape(b, b.type.shape + (1,) * trailing)
    return values


def _apply(layer: Layer, op: Elementwise, *operands: Value) -> Value:
    dequantizes = op.infer([x.type for x in operands])[0].quant
    return layer.builder.apply(op, *operands, dtype=DType.FLOAT32 if dequantizes else None)


def function(name: str) -> ValueLowering:
    return lambda layer: _apply(layer, Elementwise(name), *_operands(layer))


def _function_of_alpha(name: str, default: float) -> ValueLowering:
    return lambda layer: layer.builder.elementwise(name, layer.input(), alpha=layer.real("alpha", default))


def _fold(layer: Layer, name: str) -> Value:
    return reduce(lambda a, b: layer.builder.elementwise(name, a, b), layer.all_inputs())


def _variadic(name: str) -> ValueLowering:
    return lambda layer: _fold(layer, name)


def _div(layer: Layer) -> Value:
    name = "div" if layer.input().type.dtype.is_float else "truncated_div"
    return _apply(layer, Elementwise(name), *_operands(layer))


def _mod(layer: Layer) -> Value:
    emit, (a, b) = layer.builder.elementwise, layer.all_inputs()
    if not layer.flag("fmod"):
        return emit("floor_mod", a, b)
    return emit("mul", emit("sign", a), emit("floor_mod", emit("abs", a), emit("abs", b)))


def _pow(layer: Layer) -> Value:
    builder, dtype = layer.builder, layer.input().type.dtype
    base, exponent = _operands(layer)
    if exponent.is_constant and exponent.type.rank <= base.type.rank and layer.array(1).ravel().tolist() == [2]:
        return builder.elementwise("square", base)
    if dtype.is_float:
        return _apply(layer, Elementwise("pow"), base, cast(builder, exponent, dtype))
    require(base.is_constant and exponent.is_constant, "powers of computed integers are not supported")
    return Value.constant((base.array**exponent.array).astype(dtype.numpy))


def _clip(layer: Layer) -> Value:
    x, bounds = layer.input(), [layer.real("min", -math.inf), layer.real("max", math.inf)]
    given = [index for index in (1, 2) if layer.has(index)]
    if all(layer.input(index).is_constant for index in given):
        for index in given:
            bounds[index - 1] = float(layer.array(index).item())
        require(not any(map(math.isnan, bounds)), "a bound is not a number")
        return layer.builder.elementwise("convert", x, clamp=(min(bounds), bounds[1]))
    for index in given:
        x = layer.builder.elementwise("maximum" if index == 1 else "minimum", x, layer.input(index))
    return x


def _prelu(layer: Layer) -> Value:
    x, slope = _operands(layer)
    if layer.opset < 7 and slope.type.rank == 1:
        slope = layer.builder.reshape(slope, slope.type.shape + (1,) * (x.type.rank - 2))
    return _apply(layer, Elementwise("prelu"), x, slope)


def _hard_sigmoid(layer: Layer) -> Value:
    emit, slope, offset = layer.builder.elementwise, layer.real("alpha", 0.2), layer.real("beta", 0.5)
    if offset == 0.5:
        return emit("hard_sigmoid", layer.input(), alpha=slope)
    return emit("add", emit("mul", layer.input(), slope), offset, clamp=(0.0, 1.0))


def _selu(layer: Layer) -> Value:
    emit, is_old = layer.builder.elementwise, layer.opset < 6
    alpha = layer.real("alpha", FIRST_SELU_ALPHA if is_old else SELU_ALPHA)
    gamma = layer.real("gamma", FIRST_SELU_GAMMA if is_old else SELU_GAMMA)
    if (alpha, gamma) == (SELU_ALPHA, SELU_GAMMA):
        return emit("selu", layer.input())
    return emit("mul", emit("elu", layer.input(), alpha=alpha), gamma)


def _celu(layer: Layer) -> Value:
    emit, alpha = layer.builder.elementwise, layer.real("alpha", 1.0)
    require(alpha > 0, "alpha must be positive")
    return emit("mul", emit("elu", emit("div", layer.input(), alpha), alpha=1.0), alpha)


def _swish(layer: Layer) -> Value:
    emit, x, alpha = layer.builder.elementwise, layer.input(), layer.real("alpha", 1.0)
    return emit("swish", x) if alpha == 1 else emit("mul", x, emit("logistic", emit("mul", x, alpha)))


def _gelu(layer: Layer) -> Value:
    exact = layer.choice("approximate", "none", "tanh") == "none"
    return layer.builder.elementwise("gelu" if exact else "gelu_tanh", layer.input())


def _thresholded_relu(layer: Layer) -> Value:
    emit, x = layer.builder.elementwise, layer.input()
    return emit("select", emit("greater", x, layer.real("alpha", 1.0)), x, 0.0)


def _erfc(layer: Layer) -> Value:
    """ONNX has no such operator, but tf2onnx writes one for Keras's GELU."""
    return layer.builder.elementwise("sub", 1.0, layer.builder.elementwise("erf", layer.input()))


def _tan(layer: Layer) -> Value:
    emit, x = layer.builder.elementwise, layer.input()
    return emit("div", emit("sin", x), emit("cos", x))


def _inverse_sine_or_cosine(layer: Layer, of_sine: bool) -> Value:
    """The angle of a point on the unit circle, of which one coordinate is given."""
    emit, given = layer.builder.elementwise, layer.input()
    other = emit("sqrt", emit("mul", emit("sub", 1.0, given), emit("add", given, 1.0)))
    return emit("atan2", given, other) if of_sine else emit("atan2", other, given)


def _is_infinite(layer: Layer) -> Value:
    emit, x = layer.builder.elementwise, layer.input()
    above, below = (emit("equal", x, infinity) for infinity in (math.inf, -math.inf))
    above = above if layer.flag("detect_positive", True) else emit("logical_and", above, False)
    return emit("logical_or", above, below) if layer.flag("detect_negative", True) else above


def _cast_like(layer: Layer) -> Value:
    return _cast(layer, element_type(layer.operand(1).onnx_type))


def _cast(layer: Layer, dtype: DType) -> Value:
    layer.discard("saturate", "round_mode")  # Both concern only 8-bit floats.
    return cast(layer.builder, layer.input(), dtype)


LOWERINGS: dict[str, ValueLowering] = {
    **{kind: function(name) for kind, name in FUNCTIONS.items()},
    **{kind: _function_of_alpha(*entry) for kind, entry in FUNCTIONS_OF_ALPHA.items()},
    **{kind: _variadic(name) for kind, name in VARIADIC.items()},
    "Acos": lambda layer: _inverse_sine_or_cosine(layer, of_sine=False),
    "Asin": lambda layer: _inverse_sine_or_cosine(layer, of_sine=True),
    "Atan": lambda layer: layer.builder.elementwise("atan2", layer.input(), 1.0),
    "Cast": lambda layer: _cast(layer, element_type(layer.integer("to"))),
    "CastLike": _cast_like,
    "Celu": _celu,
    "Clip": _clip,
    "Div": _div,
    "Erfc": _erfc,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_infinite,
    "IsNaN": lambda layer: layer.builder.elementwise("not_equal", layer.input(), layer.input()),
    "Mean": lambda layer: layer.builder.elementwise("div", _fold(layer, "add"), len(layer.inputs)),
    "Mod": _mod,
    "Pow": _pow,
    "PRelu": _prelu,
    "Reciprocal": lambda layer: layer.builder.elementwise("div", 1.0, layer.input()),
    "Relu": lambda layer: layer.builder.elementwise("convert", layer.input(), clamp=(0.0, math.inf)),
    "Selu": _selu,
    "Swish": _swish,
    "Tan": _tan,
    "ThresholdedRelu": _thresholded_relu,
    "com.microsoft.Gelu": function("gelu"),
}
