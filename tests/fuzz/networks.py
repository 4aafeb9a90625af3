"""Draws a whole network."""

import math

import numpy as np

from tests.fuzz import arithmetic, contractions, movement
from tests.fuzz.draft import Draft
from tests.strategies import pick
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, Elementwise, Pool, Reduce, Reshape, Transpose, Window
from tinycc.compiler.types import DType, Quantization, TensorType

COMMON = {
    contractions.conv: 8,
    contractions.backbone: 7,
    contractions.depthwise: 5,
    contractions.dense: 4,
    arithmetic.binary: 5,
    arithmetic.pool: 2,
    arithmetic.unary: 2,
    arithmetic.scaling: 3,
    arithmetic.activation: 1,
    arithmetic.reduce: 2,
}
"""What most models are made of, and the targets have tuned kernels for."""
VIEWS = {movement.reshape: 3, movement.crop: 4, movement.concat: 4, movement.pad: 2, movement.remember: 1}
RARE = (
    *(contractions.matmul, arithmetic.convert, arithmetic.select, arithmetic.softmax, arithmetic.look_up_best),
    *(movement.transpose, movement.broadcast, movement.gather, movement.resize, movement.branch, movement.loop),
)
EVERYTHING = COMMON | VIEWS | dict.fromkeys(RARE, 1.5)
LONG_SUM_SHARE = 0.03


def _input_shape(draft):
    depth = draft.pick(1, 3, 4, 8, 8, 16, 32, draft.count(1, 20), draft.count(1, 70))
    height = draft.pick(1, *(draft.count(1, 24) for _ in range(7)))
    width = min(draft.pick(1, *(draft.count(1, 16) for _ in range(4))), max(3000 // (height * depth), 1))
    image = (draft.pick(*[1] * 10, 2, 3), height, width, depth)
    return draft.pick(*[image] * 9, image[1:], (1, height * depth), (height, depth))


def _long_shape(draft):
    """One axis is long, and the others as short as that requires."""
    lengths = [draft.long_axis(), draft.pick(1, 3, 4, 8, 8, 16, 32), draft.count(1, 9)]
    while math.prod(lengths) > 40_000:
        lengths[draft.count(1, 2)] = draft.pick(1, 3, 4)
    return (1, *(lengths[axis] for axis in draft.pick((1, 2, 0), (2, 1, 0), (2, 0, 1), (0, 2, 1))))


def _long_sum(draft):
    """One layer whose sum outgrows 32 bits on the greatest or the least input."""
    dtype = draft.pick(DType.INT8, DType.INT16, DType.INT16)
    shape = (1, draft.count(260, 300), draft.count(260, 300), 1)
    x = draft.port(TensorType(shape, dtype, draft.quant(dtype)))
    terms, draft.layer_name = x.type.size, "long_sum"
    kind = draft.pick("mean", "sum", "average", "dense")
    if kind == "average":
        return draft.finish(draft.apply(Pool(kind, Window(shape[1:3])), x))
    scale = x.type.scale * draft.random.uniform(0.5, 2) * (1 if kind == "mean" else terms)
    quant = Quantization.per_tensor(scale)
    if kind != "dense":
        return draft.finish(draft.apply(Reduce(kind, (1, 2)), x, quant=quant))
    weights = np.int8(draft.random.integers(120, 128, (2, terms)) * [[1], [-1]])
    constants = Value.constant(weights, quant=Quantization.per_tensor(1 / 127)), Value.constant(np.zeros(2, np.int32))
    return draft.finish(draft.apply(Dense(), draft.apply(Reshape((1, terms)), x), *constants, quant=quant))


def _channels_first_port(draft, type):
    """As PyTorch's models start. Only the transposed image is left for later steps to read."""
    batch, height, width, depth = type.shape
    x = draft.input("planes", type.with_shape((batch, depth, height, width)))
    for function in ("sub", "mul")[: draft.count(0, 2)]:
        numbers = draft.constant(type.with_shape(draft.pick((depth, 1, 1), (depth, 1, 1), (), x.type.shape)))
        x = draft.apply(Elementwise(function), x, numbers, quant=draft.quant(type.dtype))
    draft.values.append(draft.apply(Transpose((0, 2, 3, 1)), x))


def network(random, mostly_common=False, channels_first=False):
    """Each network favours a few kinds of step, so that rare ones meet each other.

    With `channels_first`, an input that is one image is named "planes", and has that order.
    """
    draft = Draft(random, {}, room=pick(random, 1, 1, 1, 1, 6))
    steps = draft.pick(*[COMMON] * (6 if mostly_common else 1), COMMON | VIEWS, EVERYTHING, EVERYTHING, EVERYTHING)
    draft.steps = {step: share * draft.pick(0.1, 1, 1, 1, 5) for step, share in steps.items()}
    dtype = draft.pick(*[DType.INT8] * (7 if mostly_common else 4), DType.INT16, DType.FLOAT32, DType.FLOAT32)
    if random.spawn(1)[0].random() < LONG_SUM_SHARE:
        return _long_sum(draft)
    type = TensorType((_input_shape if draft.room == 1 else _long_shape)(draft), dtype, draft.quant(dtype))
    if channels_first and type.rank == 4 and type.shape[0] == 1 and min(type.shape[1::2]) > 1:
        _channels_first_port(draft, type)
    else:
        draft.port(type)
    last = draft.grow(draft.count(1, 9 if draft.room == 1 else 3))
    read = draft.graph.consumers()
    outputs = [x for x in draft.values if x is not last and not read[x] and draft.chance(0.8)]
    outputs += [draft.pick(*draft.values)] * draft.chance(0.15)
    graph = draft.finish(*random.permutation([last, *outputs, *draft.side_outputs]))
    for number, value in enumerate(value for node in graph.nodes for value in node.outputs):
        value.name += str(number)
    return graph
