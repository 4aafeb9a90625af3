"""Arithmetic applied straight to a model's tensors: Keras 3's operations and Keras 2's operator layers."""

import math
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType
from tinycc.frontends.keras.call import Call, Integers, Rule, element_type, integer, integers, known
from tinycc.frontends.keras.layers import activations
from tinycc.frontends.keras.layers.activations import ACTIVATIONS
from tinycc.frontends.keras.model import Config, as_list, map_leaves
from tinycc.frontends.lowering import linear, ordering, reductions, shapes
from tinycc.frontends.lowering.einsum import einsum


def operands(call: Call, *items: Any, real: bool = False) -> list[Value]:
    """Tensors and plain numbers as values of one element type."""
    plain = {index: np.asarray(map_leaves(known, x)) for index, x in enumerate(items) if not isinstance(x, Value)}
    require(all(array.dtype.kind in "fiub" for array in plain.values()), "its operands must be tensors or numbers")
    dtypes = [x.type.dtype.numpy for x in items if isinstance(x, Value)] or [DType.INT32.numpy]
    real = real or any(dtype.kind == "f" for dtype in (*dtypes, *(array.dtype for array in plain.values())))
    dtype = DType.FLOAT32 if real else DType(np.result_type(*dtypes).name)
    return [
        Value.constant(plain[index].astype(dtype.numpy)) if index in plain else call.cast(x, dtype)
        for index, x in enumerate(items)
    ]


def by_name(table: dict[str, Rule]) -> dict[str, Rule]:
    """From a table whose keys each hold several names."""
    return {name: rule for names, rule in table.items() for name in names.split()}


def _apply(function: str, call: Call, *items: Any) -> Value:
    return call.apply(function, *operands(call, *items, real=not FUNCTIONS[function].integers))


def _elementwise(function: str) -> Rule:
    if FUNCTIONS[function].arity == 1:
        return lambda call, x: _apply(function, call, x)
    return lambda call, x, y: _apply(function, call, x, y)


def _graph_node(function: str, call: Call, inputs: Any, node_def: Config, constants: Config) -> Value:
    """Before version 2.4, Keras saved an operator as a TensorFlow node, with its constants by position."""
    items = list(as_list(inputs))
    for position in sorted(constants, key=int):
        items.insert(int(position), constants[position])
    return _apply(function, call, *items)


def _clip(call: Call, x: Value, x_min: Any, x_max: Any) -> Value:
    if all(isinstance(end, int | float) for end in (x_min, x_max)) and x.type.dtype.is_float and x_min <= x_max:
        return call.apply("convert", x, clamp=(float(x_min), float(x_max)))
    x, least, greatest = operands(call, x, x_min, x_max)
    return call.apply("minimum", call.apply("maximum", x, least), greatest)


def _where(call: Call, condition: Value, x: Any, y: Any) -> Value:
    return call.apply("select", call.cast(condition, DType.BOOL), *operands(call, x, y))


def _cast(call: Call, x: Value, dtype: str | None = None) -> Value:
    return x if dtype is None else call.cast(x, element_type(dtype))


def optional_axes(axis: Integers | None) -> tuple[int, ...] | None:
    return None if axis is None else integers(axis)


def _reduce(
    kind: reductions.ReduceKind, call: Call, x: Value, axis: Integers | None = None, keepdims: bool = False
) -> Value:
    if call.layer.version == 3 and not x.type.dtype.is_float and kind in ("mean", "sum", "prod"):
        x = call.cast(x, DType.FLOAT32 if kind == "mean" else DType.INT32)
    return reductions.reduce(call.builder, x, kind, optional_axes(axis), keepdims)


def _variance(call: Call, x: Value, axis: Integers | None = None, keepdims: bool = False) -> Value:
    squares = call.apply("squared_difference", x, _reduce("mean", call, x, axis, keepdims=True))
    return _reduce("mean", call, squares, axis, keepdims)


def _deviation(call: Call, x: Value, axis: Integers | None = None, keepdims: bool = False) -> Value:
    return call.apply("sqrt", _variance(call, x, axis, keepdims))


def _norm(
    call: Call, x: Value, ord: int | str | None = None, axis: Integers | None = None, keepdims: bool = False
) -> Value:
    is_vector = axis is not None and len(integers(axis)) == 1
    call.expect(ord in (None, "euclidean", "fro") or (ord == 2 and is_vector), f"ord={ord!r}")
    return call.apply("sqrt", _reduce("sum", call, _apply("square", call, call.cast(x)), axis, keepdims))


def _quantify(
    kind: reductions.ReduceKind, call: Call, x: Value, axis: Integers | None = None, keepdims: bool = False
) -> Value:
    return _reduce(kind, call, call.cast(x, DType.BOOL), axis, keepdims)


def _running_sum(call: Call, x: Value, axis: int | None = 0, exclusive: bool = False, reverse: bool = False) -> Value:
    x = call.cast(x, DType.INT32) if x.type.dtype == DType.BOOL else x
    x = shapes.reshape(call.builder, x, [-1]) if axis is None else x
    return ordering.cumulative_sum(call.builder, x, integer(axis or 0), bool(exclusive), bool(reverse))


def _arg_reduce(
    kind: Literal["max", "min"],
    call: Call,
    x: Value,
    axis: int | None = None,
    keepdims: bool = False,
    output_type: str | None = None,
) -> Value:
    from_tensorflow = call.layer.version == 2
    call.expect(axis is not None or from_tensorflow, "no axis")
    dtype = element_type(output_type or ("int64" if from_tensorflow else "int32"))
    return reductions.arg_reduce(call.builder, x, kind, integer(axis or 0), keepdims, dtype)


def _matmul(call: Call, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    flags = zip(operands(call, x, y), (transpose_a, transpose_b), strict=True)
    a, b = (shapes.move_axis(call.builder, side, -1, -2) if flag else side for side, flag in flags)
    return linear.matmul(call.builder, a, b)


def _einsum(call: Call, x: Any, y: Any, subscripts: str) -> Value:
    return einsum(call.builder, subscripts, operands(call, x, y))


def _sum_of(call: Call, inputs: list[Any]) -> Value:
    return reduce(partial(call.apply, "add"), operands(call, *as_list(inputs)))


def _round(call: Call, x: Value, decimals: int = 0) -> Value:
    call.expect(decimals == 0, "decimal places")
    return call.apply("round", x)


def _logical(function: str, call: Call, x: Value, y: Value | None = None) -> Value:
    return call.apply(function, *(call.cast(side, DType.BOOL) for side in (x, y) if side))


def _filled(fill: int, call: Call, x: Value, dtype: str | None = None) -> Value:
    return Value.constant(np.full(x.type.shape, fill, (element_type(dtype) if dtype else x.type.dtype).numpy))


# Names are Keras 3's classes (ops.), TensorFlow's functions (tf.) and TensorFlow's graph nodes (tf.raw_ops.).
_ELEMENTWISE = {
    "add": "ops.Add tf.__operators__.add tf.math.add tf.nn.bias_add tf.raw_ops.AddV2",
    "sub": "ops.Subtract tf.math.subtract tf.raw_ops.Sub",
    "mul": "ops.Multiply tf.math.multiply tf.raw_ops.Mul",
    "div": "ops.Divide ops.TrueDivide tf.math.truediv tf.raw_ops.RealDiv",
    "pow": "ops.Power tf.math.pow",
    "floor_div": "ops.FloorDivide tf.compat.v1.floor_div",
    "floor_mod": "ops.Mod tf.math.floormod",
    "maximum": "ops.Maximum tf.math.maximum tf.raw_ops.Maximum",
    "minimum": "ops.Minimum tf.math.minimum tf.raw_ops.Minimum",
    "squared_difference": "tf.math.squared_difference",
    "equal": "ops.Equal tf.math.equal",
    "not_equal": "ops.NotEqual tf.math.not_equal",
    "less": "ops.Less tf.math.less",
    "less_equal": "ops.LessEqual tf.math.less_equal",
    "greater": "ops.Greater tf.math.greater",
    "greater_equal": "ops.GreaterEqual tf.math.greater_equal",
    "abs": "ops.Abs ops.Absolute tf.math.abs",
    "neg": "ops.Negative tf.math.negative",
    "sign": "ops.Sign tf.math.sign",
    "square": "ops.Square tf.math.square",
    "sqrt": "ops.Sqrt tf.math.sqrt",
    "rsqrt": "ops.Rsqrt tf.math.rsqrt",
    "exp": "ops.Exp tf.math.exp",
    "log": "ops.Log tf.math.log",
    "sin": "ops.Sin tf.math.sin",
    "cos": "ops.Cos tf.math.cos",
    "erf": "ops.Erf tf.math.erf",
    "floor": "ops.Floor tf.math.floor",
    "ceil": "ops.Ceil tf.math.ceil",
    "tanh": "ops.Tanh tf.math.tanh",
    "logistic": "ops.Sigmoid tf.math.sigmoid",
    "swish": "ops.Silu tf.nn.silu",
    "hard_swish": "ops.HardSilu",
    "selu": "ops.Selu tf.nn.selu",
    "softplus": "ops.Softplus tf.math.softplus",
    "softsign": "ops.Softsign tf.nn.softsign",
}
_OTHERS: dict[str, Rule] = {
    "ops.Relu tf.nn.relu": ACTIVATIONS["relu"],
    "ops.Relu6 tf.nn.relu6": ACTIVATIONS["relu6"],
    "ops.HardSigmoid": ACTIVATIONS["hard_sigmoid"],
    "ops.HardTanh": ACTIVATIONS["hard_tanh"],
    "ops.LogSigmoid tf.math.log_sigmoid": ACTIVATIONS["log_sigmoid"],
    "ops.LeakyRelu tf.nn.leaky_relu": activations.leaky_relu,
    "ops.Elu tf.nn.elu": activations.elu,
    "ops.Gelu tf.nn.gelu": activations.gelu,
    "ops.Softmax tf.nn.softmax": activations.softmax,
    "ops.LogSoftmax tf.nn.log_softmax": activations.log_softmax,
    "ops.StopGradient ops.Copy tf.identity tf.stop_gradient": activations.identity,
    "ops.Cast ops.ConvertToTensor tf.cast tf.convert_to_tensor": _cast,
    "ops.Clip tf.clip_by_value": _clip,
    "ops.Where tf.where": _where,
    "ops.Mean tf.math.reduce_mean": partial(_reduce, "mean"),
    "ops.Sum tf.math.reduce_sum": partial(_reduce, "sum"),
    "ops.Max ops.Amax tf.math.reduce_max": partial(_reduce, "max"),
    "ops.Min ops.Amin tf.math.reduce_min": partial(_reduce, "min"),
    "ops.Prod tf.math.reduce_prod": partial(_reduce, "prod"),
    "ops.Var tf.math.reduce_variance": _variance,
    "ops.Std tf.math.reduce_std": _deviation,
    "ops.Norm tf.compat.v1.norm": _norm,
    "ops.Any tf.math.reduce_any": partial(_quantify, "max"),
    "ops.All tf.math.reduce_all": partial(_quantify, "min"),
    "ops.Cumsum tf.math.cumsum": _running_sum,
    "ops.Argmax tf.math.argmax": partial(_arg_reduce, "max"),
    "ops.Argmin tf.math.argmin": partial(_arg_reduce, "min"),
    "ops.Matmul tf.linalg.matmul": _matmul,
    "ops.Einsum": _einsum,
    "tf.math.add_n": _sum_of,
    "ops.Round tf.math.round": _round,
    "ops.Reciprocal tf.math.reciprocal": lambda call, x: _apply("div", call, 1, x),
    "ops.Log1p tf.math.log1p": lambda call, x: call.apply("log", _apply("add", call, x, 1.0)),
    "ops.Log10": lambda call, x: call.apply("mul", _apply("log", call, x), 1 / math.log(10)),
    "ops.LogicalAnd tf.math.logical_and": partial(_logical, "logical_and"),
    "ops.LogicalOr tf.math.logical_or": partial(_logical, "logical_or"),
    "ops.LogicalNot tf.math.logical_not": partial(_logical, "logical_not"),
    "ops.ZerosLike tf.zeros_like": partial(_filled, 0),
    "ops.OnesLike tf.ones_like": partial(_filled, 1),
}
LAYERS: dict[str, Rule] = {
    **by_name(_OTHERS),
    **{
        name: partial(_graph_node, function) if name.startswith("tf.raw_ops.") else _elementwise(function)
        for function, names in _ELEMENTWISE.items()
        for name in names.split()
    },
}
