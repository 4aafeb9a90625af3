"""Steps that add elementwise functions, pools, reductions and softmax."""

import numpy as np

from tests import strategies
from tests.fuzz.contractions import window
from tests.fuzz.draft import width_of
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import ArgReduce, Elementwise, Gather, Pool, Reduce, Softmax
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, Quantization, TensorType

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
JUMPING = ("sign", "floor", "ceil", "round", "floor_div", "floor_mod", "truncated_div")
"""A loop's steps are not compared one by one, so there these would magnify float rounding."""
NEED_POSITIVE = ("sqrt", "rsqrt", "log", "div", "div_sqrt", "pow", "floor_div", "floor_mod", "truncated_div")
UNIT_RESULTS = {
    ("logistic", DType.INT8): (2**-8, -128),
    ("tanh", DType.INT8): (2**-7, 0),
    ("logistic", DType.INT16): (2**-15, 0),
    ("tanh", DType.INT16): (2**-15, 0),
}


def _function(draft, arity):
    names = [name for name, x in FUNCTIONS.items() if x.arity == arity and not x.boolean]
    return draft.pick(*(name for name in names if not (draft.in_loop and name in JUMPING)))


def _tamed(draft, function, x):
    """`x` within the function's domain, and where float32 neither overflows nor loses the angle."""
    if function not in (*NEED_POSITIVE, "exp", "sin", "cos"):
        return x
    bounds = (0.25, 6.0) if function in NEED_POSITIVE else (-4.0, 4.0)
    quant = x.type.quant and strategies.quantization(draft.random, x.type.dtype, 16 / 256**x.type.dtype.itemsize)
    return draft.apply(
        Elementwise("convert", clamp=bounds), x, quant=quant and Quantization.per_tensor(quant.scales[0], 0)
    )


def _result(draft, x, width):
    return x.type.quant if draft.chance(0.25) else draft.quant(x.type.dtype, width)


def _clamp(draft):
    return draft.pick(NO_CLAMP, strategies.clamp(draft.random))


def unary(draft, x):
    function = draft.pick(_function(draft, 1), _function(draft, 1), "logistic", "tanh", "hard_swish", "leaky_relu")
    alpha = draft.pick(0.2, 1 / 6, 1.0, -0.5, 1.5) if FUNCTIONS[function].takes_alpha else 0.0
    unit = UNIT_RESULTS.get((function, x.type.dtype)) if draft.chance(0.8) else None
    quant = Quantization.per_tensor(*unit) if unit else _result(draft, x, width_of(x.type))
    return draft.apply(Elementwise(function, alpha, _clamp(draft)), _tamed(draft, function, x), quant=quant)


def activation(draft, x):
    return draft.apply(Elementwise("convert", clamp=strategies.clamp(draft.random)), x)


def convert(draft, x):
    dtype = draft.pick(DType.INT8, DType.INT8, DType.UINT8, DType.INT16, DType.FLOAT32)
    if x.type.quant and {dtype, x.type.dtype} == {DType.INT8, DType.UINT8} and draft.chance(0.7):
        zero_point = x.type.zero_point - x.type.dtype.bounds[0] + dtype.bounds[0]
        return draft.converted(x, TensorType((), dtype, Quantization.per_tensor(x.type.scale, zero_point)))
    if draft.in_loop and dtype.is_float != x.type.dtype.is_float:
        return None
    return draft.converted(x, TensorType((), dtype, draft.quant(dtype, width_of(x.type))))


def _partner(draft, x):
    """An operand that broadcasts with `x`."""
    shape = x.type.shape
    mixed = tuple(draft.pick(1, length if length > 1 else draft.count(1, 3)) for length in shape)
    return draft.operand(x.type.with_shape(draft.pick(shape, shape, shape, shape[-1:], (), mixed)), rescaled=True)


def binary(draft, x):
    function = draft.pick("add", "add", "add", "mul", "mul", "sub", _function(draft, 2), _function(draft, 2))
    a, b = draft.random.permutation([x, _partner(draft, x)])
    a, b = _tamed(draft, function, a) if function == "pow" else a, _tamed(draft, function, b)
    widths = width_of(a.type), width_of(b.type)
    width = widths[0] * widths[1] / 3 if function in ("mul", "squared_difference") else sum(widths) * 0.8
    return draft.apply(Elementwise(function, clamp=_clamp(draft)), a, b, quant=_result(draft, a, width))


def scaling(draft, x):
    """What batch normalization and input rescaling become."""
    if x.type.quant:
        return None
    for function in draft.random.choice(["mul", "add", "sub", "div", "maximum", "minimum"], draft.count(1, 3)):
        shape = draft.pick((), x.type.shape[-1:], x.type.shape[-1:])
        signs = draft.random.choice(draft.pick([1], [1, -1], [1, 0] if function != "div" else [-1]), shape)
        numbers = Value.constant(np.float32(signs * draft.pick(1, *[draft.random.uniform(0.3, 2, shape)] * 4)))
        operands = (numbers, x) if function != "div" and draft.chance(0.3) else (x, numbers)
        x = draft.apply(Elementwise(str(function), clamp=draft.pick(NO_CLAMP, _clamp(draft))), *operands)
    return x


def select(draft, x):
    if draft.in_loop:
        return None
    condition = draft.apply(Elementwise(draft.pick(*COMPARISONS)), x, _partner(draft, x))
    if draft.chance(0.3):
        other = draft.elementwise("logical_not", draft.operand(condition.type))
        condition = draft.elementwise(draft.pick("logical_and", "logical_or"), condition, other)
    draft.side_outputs += [condition] * draft.chance(0.3)
    return draft.apply(Elementwise("select"), condition, x, _partner(draft, x))


def pool(draft, x):
    if not (shape := window(draft, x, dilations=(1, 1))):
        return None
    quant = draft.quant(x.type.dtype) if draft.chance(0.05) else None
    return draft.apply(Pool(draft.pick("max", "average"), shape, _clamp(draft)), x, quant=quant)


def reduce(draft, x):
    some = tuple(axis for axis in range(x.type.rank) if draft.chance(0.4))
    axes = draft.pick(some, (1, 2)) if x.type.rank == 4 else some
    kind = draft.pick("mean", "mean", "mean", "sum", "max", "min", "prod")
    if not axes or (kind == "prod" and np.prod([x.type.shape[axis] for axis in axes]) > 4):
        return None
    width = width_of(x.type) * (4 if kind == "sum" else 0.7)
    return draft.apply(Reduce(kind, axes), x, quant=_result(draft, x, width) if kind in ("mean", "sum") else None)


def softmax(draft, x):
    op = Softmax(draft.pick(1.0, 1.0, 0.4), log=draft.chance(0.2))
    dtype = DType.INT16 if x.type.quant and draft.chance(0.15) else x.type.dtype
    return draft.apply(op, x, dtype=dtype, quant=op.result_quantization(x.type.dtype, dtype))


def look_up_best(draft, x):
    """Positions, some arithmetic on plain integers, and the slices that they index."""
    if draft.in_loop or not x.type.rank:
        return None
    op = ArgReduce(draft.pick("max", "min"), draft.count(0, x.type.rank - 1))
    indices = draft.apply(op, x, dtype=draft.pick(DType.INT32, DType.INT64))
    if draft.chance(0.5):
        function = draft.pick(*(name for name, f in FUNCTIONS.items() if f.integers and f.arity == 2 and not f.boolean))
        indices = draft.elementwise(function, indices, draft.pick(2, 3, -2))
    draft.side_outputs += [indices] * draft.chance(0.5)
    table = draft.operand(x.type.with_shape((draft.count(1, 9), *draft.pick((), (draft.count(1, 8),)))))
    return draft.apply(Gather(0), table, indices)
