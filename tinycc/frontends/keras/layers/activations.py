"""Activations, as a layer's setting and as layers of their own."""

import math
from collections.abc import Callable
from typing import Any

from tinycc.compiler.graph import Value
from tinycc.frontends.keras.call import Call, Integers, Rule, integers
from tinycc.frontends.keras.model import Layer
from tinycc.frontends.keras.parsing import is_builtin
from tinycc.frontends.lowering import reductions, shapes

Unary = Callable[[Call, Value], Value]


def unary(function: str, **attributes: Any) -> Unary:
    return lambda call, x: call.apply(function, x, **attributes)


def identity(call: Call, x: Value) -> Value:
    return x


def softmax(call: Call, x: Value, axis: Integers | None = -1) -> Value:
    return reductions.softmax(call.builder, x, _softmax_axes(call, x, axis))


def log_softmax(call: Call, x: Value, axis: Integers | None = -1) -> Value:
    return reductions.softmax(call.builder, x, _softmax_axes(call, x, axis), log=True)


def _softmax_axes(call: Call, x: Value, axis: Integers | None) -> tuple[int, ...]:
    if axis is None:
        return (-1,) if call.layer.version == 2 else tuple(range(x.type.rank))
    return integers(axis)


def leaky_relu(call: Call, x: Value, alpha: float = 0.2) -> Value:
    return call.apply("leaky_relu", x, alpha=float(alpha))


def elu(call: Call, x: Value, alpha: float = 1.0) -> Value:
    return call.apply("elu", x, alpha=float(alpha))


def gelu(call: Call, x: Value, approximate: bool = False) -> Value:
    return call.apply("gelu_tanh" if approximate else "gelu", x)


def _glu(call: Call, x: Value) -> Value:
    values, gates = shapes.split(call.builder, x, -1, 2)
    return call.apply("mul", values, call.apply("logistic", gates))


ACTIVATIONS: dict[str, Unary] = {
    "linear": identity,
    "relu": unary("convert", clamp=(0.0, math.inf)),
    "relu6": unary("convert", clamp=(0.0, 6.0)),
    "hard_tanh": unary("convert", clamp=(-1.0, 1.0)),
    "sigmoid": unary("logistic"),
    "tanh": unary("tanh"),
    "selu": unary("selu"),
    "softplus": unary("softplus"),
    "softsign": unary("softsign"),
    "swish": unary("swish"),
    "silu": unary("swish"),
    "hard_swish": unary("hard_swish"),
    "hard_silu": unary("hard_swish"),
    "mish": unary("mish"),
    "exponential": unary("exp"),
    "sparse_sigmoid": unary("hard_sigmoid", alpha=0.5),
    "hard_sigmoid": lambda call, x: call.apply("hard_sigmoid", x, alpha=0.2 if call.layer.version == 2 else 1 / 6),
    "log_sigmoid": lambda call, x: call.apply("neg", call.apply("softplus", call.apply("neg", x))),
    "tanh_shrink": lambda call, x: call.apply("sub", x, call.apply("tanh", x)),
    "leaky_relu": leaky_relu,
    "elu": elu,
    "celu": elu,
    "gelu": gelu,
    "glu": _glu,
    "softmax": softmax,
    "softmax_v2": softmax,
    "log_softmax": log_softmax,
    "log_softmax_v2": log_softmax,
}


def activate(call: Call, x: Value, activation: Any) -> Value:
    """`activation` is a name, a saved function or a layer."""
    match activation:
        case Layer():
            result: Value = call.on(activation).run(x)
            return result
        case {"class_name": "function", "config": "gelu", "module": "keras.ops"}:
            return gelu(call, x, approximate=True)
        # Keras 2 does not record where TensorFlow's own functions come from.
        case {"class_name": "function", "config": str(name)} if is_builtin(activation) or call.layer.version == 2:
            activation = name
    function = ACTIVATIONS.get(str(activation or "linear"))
    call.expect(function, f"the activation {activation!r:.100}")
    return function(call, x) if function else x


def _relu(
    call: Call, x: Value, max_value: float | None = None, negative_slope: float = 0.0, threshold: float = 0.0
) -> Value:
    clamp = (0.0, math.inf if max_value is None else float(max_value))
    if not threshold and not negative_slope:
        return call.apply("convert", x, clamp=clamp)
    if not threshold:
        return call.apply("leaky_relu", x, alpha=float(negative_slope), clamp=(-math.inf, clamp[1]))
    passed = _thresholded(call, x, threshold)
    passed = passed if max_value is None else call.apply("convert", passed, clamp=clamp)
    if not negative_slope:
        return passed
    shortfall = call.apply("sub", x, float(threshold), clamp=(-math.inf, 0.0))
    return call.apply("add", passed, call.apply("mul", shortfall, float(negative_slope)))


def _thresholded(call: Call, x: Value, theta: float) -> Value:
    return call.apply("select", call.apply("greater", x, float(theta)), x, 0.0)


def _prelu(call: Call, x: Value, shared_axes: Integers | None = None) -> Value:
    shared = shapes.normalize_axes(integers(shared_axes or []), x.type.rank)
    shape = [1 if axis in shared else length for axis, length in enumerate(x.type.shape)]
    return call.apply("prelu", x, call.weight("alpha", *shape[1:]))


LAYERS: dict[str, Rule] = {
    "Activation": activate,
    "ReLU": _relu,
    "LeakyReLU": leaky_relu,
    "ELU": elu,
    "PReLU": _prelu,
    "ThresholdedReLU": _thresholded,
    "Softmax": softmax,
}
