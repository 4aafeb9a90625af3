"""Seeded graphs of one layer each, which cover every operator with every kind of element."""

import itertools
import math

import numpy as np

from tests import strategies
from tests.strategies import pick, quantization
from tinycc.codegen.plain.curves import REACHES
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import (
    ArgReduce,
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Lookup,
    MatMul,
    Pad,
    Pool,
    Reduce,
    Resize,
    Slice,
    Softmax,
    Transpose,
    Window,
)
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, Quantization, TensorType

NUMERIC = (DType.INT8, DType.INT8, DType.INT16, DType.FLOAT32)


def single(op, *operands, dtype=None, quant=None):
    """Types among the operands become inputs."""
    builder = Builder()
    values = [builder.input("x", x) if isinstance(x, TensorType) else x for x in operands]
    return builder.finish(builder.apply(op, *values, dtype=dtype, quant=quant))


def real(random, shape, dtype):
    if dtype == DType.UINT8:
        return TensorType(shape, dtype, Quantization.per_tensor(0.03, random.integers(256)))
    return TensorType(shape, dtype, quantization(random, dtype))


def any_shape(random, rank=None):
    return tuple(pick(random, 1, 1, 2, 3, 4, 5, 8, 16) for _ in range(rank or random.integers(1, 5)))


def shrunk(random, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(pick(random, length, length, 1) for length in shape)[pick(random, 0, 0, 1) :]


def with_weights(graph, data, quant=None):
    (node,) = graph.nodes
    node.inputs = (node.inputs[0], Value.constant(data, quant=quant), node.inputs[2])
    return graph


def weighted(random):
    dtype, kind = (
        pick(random, *NUMERIC),
        pick(random, "conv", "conv", "depthwise", "groups", "dense", "vector"),
    )
    shape = strategies.image_shape(random)
    add, choices = strategies.add_conv, {}
    if kind == "depthwise":
        add, choices = strategies.add_depthwise, {"multiplier": pick(random, 1, 1, 1, 2, 5)}
    elif kind == "groups":
        shape, choices = (*shape[:3], 2 * shape[3]), {"groups": 2}
    elif kind != "conv":
        shape = any_shape(random) if kind == "dense" else (1, pick(random, 7, 130, 192, 700))
        add, choices = (
            strategies.add_dense,
            {"result": pick(random, None, DType.INT16) if dtype == DType.INT8 else None},
        )
    graph = strategies.layer(random, add, shape, dtype, **choices)
    weights = graph.nodes[0].inputs[1]
    channels, style = len(weights.array), pick(random, "as made", "as made", "small", "offset")
    offsets = tuple(random.integers(-20, 20, channels) * (style == "offset"))
    if dtype.is_float and style == "small":
        return with_weights(graph, weights.array.astype(np.float16))
    if dtype.is_float and style == "offset":
        quant = Quantization(tuple(random.uniform(0.01, 0.02, channels)), pick(random, offsets, (0,) * channels), 0)
        return with_weights(graph, np.clip(weights.array * 100, -127, 127).astype(np.int8), quant)
    if style == "offset":
        quant = weights.type.quant
        return with_weights(graph, weights.array, Quantization(quant.scales, offsets[: len(quant.scales)], quant.axis))
    return graph


def compressible(random):
    """Pruned singly or in blocks, with narrow or shared values, or both."""
    graph = weighted(random)
    weights = graph.nodes[0].inputs[1]
    matrix = weights.array.reshape(len(weights.array), -1)
    values, density = pick(random, "any", "any", "narrow", "shared"), pick(random, 1, 0.5, 0.2, 0.2, 0.02, 0)
    if values == "narrow" and matrix.dtype == np.int8:
        matrix = matrix >> pick(random, 1, 3, 4, 4, 5, 6)
    elif values != "any":
        matrix = random.choice(matrix.ravel()[: pick(random, 2, 3, 7, 16, 30, 150)], matrix.shape)
    kept = np.kron(random.random(matrix.shape) < density, np.ones(pick(random, (1, 1), (1, 1), (1, 4), (4, 1)), bool))
    matrix = matrix * kept[: matrix.shape[0], : matrix.shape[1]]
    return with_weights(graph, matrix.reshape(weights.type.shape), weights.type.quant)


def matmul(random):
    dtype, batch, (m, k, n) = pick(random, *NUMERIC), any_shape(random, 2), any_shape(random, 3)
    a, b = real(random, (*shrunk(random, batch), m, k), dtype), real(random, (*shrunk(random, batch), k, n), dtype)
    scale = a.scale * b.scale * (30000 if dtype == DType.INT16 else 150) * math.sqrt(k)
    return single(MatMul(), a, b, quant=quantization(random, dtype, scale))


def pool(random):
    x = real(random, strategies.image_shape(random), pick(random, *NUMERIC, DType.UINT8))
    window = pick(random, Window(x.shape[1:3]), *[strategies.window(random, x.shape, dilations=(1, 1))] * 2)
    return single(Pool(pick(random, "max", "average"), window, strategies.clamp(random)), x)


def reduction(random):
    shape = pick(random, any_shape(random), any_shape(random), (1, 23, 19, 8))
    axes = tuple(axis for axis in range(len(shape)) if random.random() < 0.5)
    style = pick(random, "real", "real", "plain", "arg")
    if style == "arg":
        op = ArgReduce(pick(random, "max", "min"), int(random.integers(len(shape))))
        return single(op, TensorType(shape, pick(random, *DType)), dtype=pick(random, DType.INT32, DType.INT64))
    if style == "plain":
        dtype = pick(random, DType.BOOL, DType.INT8, DType.INT32, DType.INT64)
        return single(Reduce(pick(random, "sum", "prod", "max", "min"), axes), TensorType(shape, dtype))
    x, kind = (
        real(random, shape, pick(random, *NUMERIC, DType.UINT8)),
        pick(random, "mean", "mean", "sum", "max", "min"),
    )
    quant = real(random, (), x.dtype).quant if kind in ("mean", "sum") else None
    return single(Reduce(kind, axes), x, quant=quant)


def resize(random):
    x = real(random, (pick(random, 1, 1, 2), *strategies.image_shape(random)[1:]), pick(random, *NUMERIC, DType.UINT8))
    size = tuple(pick(random, 2 * length, 3 * length, int(random.integers(1, 20))) for length in x.shape[1:3])
    corners, centres = pick(random, (False, False), (True, False), (False, True))
    return single(Resize(pick(random, "nearest", "bilinear"), size, corners, centres), x)


def softmax(random):
    x = real(random, pick(random, any_shape(random), (2, 1000), (5000,)), pick(random, *NUMERIC))
    op = Softmax(pick(random, 1.0, 0.02, 5.0), log=x.dtype != DType.INT16 and random.random() < 0.3)
    dtype = pick(random, DType.INT8, DType.INT16) if x.dtype == DType.INT8 and not op.log else x.dtype
    return single(op, x, dtype=dtype, quant=op.result_quantization(x.dtype, dtype))


def movement(random):
    x = TensorType(any_shape(random), pick(random, *NUMERIC, DType.INT64, DType.FLOAT16, DType.BOOL))
    axis, kind = int(random.integers(x.rank)), pick(random, Transpose, Slice, Broadcast, Concat, Pad, Pad, Gather)
    if kind is Transpose:
        return single(Transpose(tuple(random.permutation(x.rank).tolist())), x)
    if kind is Slice:
        ranges = [range(n)[pick(random, 0, 0, n // 2, n - 1) :: pick(random, 1, 1, 2, -1)] for n in x.shape]
        return single(Slice(*zip(*[(r.start, len(r), r.step) for r in ranges], strict=True)), x)
    if kind is Broadcast:
        return single(Broadcast(x.shape), x.with_shape(shrunk(random, x.shape)))
    if kind is Concat:
        other = x.with_shape((*x.shape[:axis], pick(random, 1, 4, 50), *x.shape[axis + 1 :]))
        return single(Concat(axis), x, other, Value.constant(random.integers(0, 2, x.shape).astype(x.dtype.numpy)))
    if kind is Pad:
        mode = pick(random, "constant", "constant", "reflect", "symmetric", "edge")
        widest = [{"reflect": length - 1, "symmetric": length}.get(mode, 4) for length in x.shape]
        pads = tuple(tuple((random.integers(0, n + 1, 2) * pick(random, 0, 1)).tolist()) for n in widest)
        return single(Pad(pads, 1, mode), x)
    indices = random.integers(-20, 20, any_shape(random, 2)).astype(pick(random, np.int32, np.int64))
    computed = TensorType(indices.shape, DType(indices.dtype.name))
    return single(Gather(axis), x, pick(random, Value.constant(indices), computed))


def lookup(random):
    table = random.integers(-128, 128, 256).astype(pick(random, np.int8, np.int8, np.int16, np.float32, np.float16))
    return single(Lookup(), TensorType(any_shape(random), pick(random, DType.INT8, DType.UINT8)), Value.constant(table))


def _function(random, name, make):
    function, shape = FUNCTIONS[name], any_shape(random)
    operands = [make(shape), *(make(pick(random, shape, shrunk(random, shape))) for _ in range(function.arity - 1))]
    if name == "select":
        operands[0] = TensorType(shape, DType.BOOL)
    clamp = strategies.clamp(random) if name in ("add", "mul", "convert") else strategies.NO_CLAMP
    return Elementwise(name, pick(random, 0.2, 1.0), clamp), operands


def float_functions(random):
    for name in FUNCTIONS:
        dtype = DType.BOOL if name.startswith("logical") else DType.FLOAT32
        op, operands = _function(random, name, lambda shape, dtype=dtype: TensorType(shape, dtype))
        yield single(op, *operands)


def curves(random):
    for name in REACHES:
        yield single(Elementwise(name), TensorType((5, pick(random, 7, 8, 13)), DType.FLOAT32))


def float_choices():
    """Choices between two float constants, which clang's Xtensa back end cannot compile if it sees them."""
    flags, constants = TensorType((5, 7), DType.BOOL), [Value.constant(np.float32(x)) for x in (0.5, -3)]
    yield single(Elementwise("select"), flags, *constants)
    for dtype, clamp in itertools.product(
        (DType.BOOL, DType.INT8, DType.INT64, DType.FLOAT32), [(0.0, 6.0), (0.25, 0.5)]
    ):
        yield single(Elementwise("convert", clamp=clamp), TensorType((5, 7), dtype), dtype=DType.FLOAT32)
    yield single(Elementwise("convert"), flags, dtype=DType.FLOAT32)
    yield single(Elementwise("sign", clamp=(-0.5, 0.5)), TensorType((5, 7), DType.FLOAT32))


def plain_integer_functions(random):
    for name in (name for name, function in FUNCTIONS.items() if function.integers):
        for dtype in (pick(random, DType.INT8, DType.UINT8, DType.INT16), DType.INT32, DType.INT64):
            op, operands = _function(random, name, lambda shape, dtype=dtype: TensorType(shape, dtype))
            yield single(op, *operands)


def quantized_functions(random):
    """Those that have an integer rule, or whose float arithmetic is exactly specified."""
    exact = ("convert", "abs", "leaky_relu", "prelu", "add", "sub", "mul", "squared_difference", "maximum", "less")
    for name, dtype in [*itertools.product(exact, (DType.INT8, DType.INT16, DType.UINT8)), ("div", DType.INT8)]:
        op, operands = _function(random, name, lambda shape, dtype=dtype: real(random, shape, dtype))
        yield single(op, *operands, quant=None if name == "less" else real(random, (), dtype).quant)
    units = [("logistic", DType.INT8, 2**-8, -128), ("tanh", DType.INT8, 2**-7, 0), ("hard_swish", DType.INT8, 0.1, 3)]
    for name, dtype, scale, zero_point in [*units, *((name, DType.INT16, 2**-15, 0) for name in ("logistic", "tanh"))]:
        yield single(Elementwise(name), real(random, (9, 50), dtype), quant=Quantization.per_tensor(scale, zero_point))
    steps = Quantization.per_tensor(1)
    operands = TensorType((40, 3), DType.INT8, steps), TensorType((40, 1), DType.INT32, steps)
    yield single(Elementwise("div_sqrt"), *operands, quant=Quantization.per_tensor(2**-7))


def conversions(random):
    quantized = [real(random, (7, 9), dtype) for dtype in (DType.INT8, DType.UINT8, DType.INT16, DType.INT32)]
    for shape in ((5, 4, 3), (3, 48), (12,)):
        unsigned = TensorType(shape, DType.UINT8, Quantization.per_tensor(0.1, 131))
        signed = TensorType(shape, DType.INT8, Quantization.per_tensor(0.1, 3))
        for x, y in itertools.permutations((unsigned, signed)):
            yield single(Elementwise("convert"), x, dtype=y.dtype, quant=y.quant)
    types = [*quantized, *(TensorType((7, 9), dtype) for dtype in DType)]
    for x, y in itertools.product(types, types):
        if y.quant or y.dtype.is_float or not (x.quant or x.dtype.is_float) or y.dtype in (DType.BOOL, DType.INT32):
            yield single(Elementwise("convert"), x, dtype=y.dtype, quant=y.quant)


def _repeated(make, count):
    return lambda random: (make(random) for _ in range(count))


FAMILIES = {
    "weighted": _repeated(weighted, 24),
    "compressible": _repeated(compressible, 24),
    "matmul": _repeated(matmul, 8),
    "pool": _repeated(pool, 20),
    "reduction": _repeated(reduction, 40),
    "resize": _repeated(resize, 16),
    "softmax": _repeated(softmax, 14),
    "movement": _repeated(movement, 70),
    "lookup": _repeated(lookup, 8),
    "curves": curves,
    "float functions": float_functions,
    "plain integer functions": plain_integer_functions,
    "quantized functions": quantized_functions,
    "conversions": conversions,
}
