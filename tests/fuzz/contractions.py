"""Steps that add convolutions, dense layers and matrix products, with weights of every texture."""

import math
from dataclasses import replace

import numpy as np

from tests import strategies
from tests.fuzz.draft import width_of
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Dense, MatMul, Pad, Window
from tinycc.compiler.types import DType, Quantization

MOST_WEIGHTS = 6000
MOST_MACS = 400_000


def _channels(draft):
    if draft.room > 1 and draft.chance(0.3):
        return draft.long_axis()
    return draft.pick(4, 8, 8, 12, 16, 16, 24, 32, 48, draft.count(1, 9), draft.count(1, 40), draft.count(1, 70))


def _kept(draft, shape):
    """Where weights are not zero: pruned one by one or in blocks, and with dead filters and inputs."""
    random, rows, depth = draft.random, shape[0], math.prod(shape[1:])
    down, across = draft.pick((1, 1), (1, 1), (1, 4), (1, 2), (4, 1), (2, 2))
    blocks = random.random((rows, depth)) >= draft.pick(0, 0, 0, 0, 0.5, 0.8, 0.9, 0.98)
    kept = blocks.repeat(down, 0).repeat(across, 1)[:rows, :depth].reshape(shape)
    kept[random.random(rows) < draft.pick(0, 0, 0, 0, 0.3, 0.7)] = False
    kept[..., random.random(shape[-1]) < draft.pick(0, 0, 0, 0, 0.3, 0.7)] = False
    return kept


def _integer_weights(draft, stored, quant):
    """As they are, in a few bits, from a codebook, or with zero points."""
    scales, zero_points = np.array(quant.scales), quant.zero_points
    texture = draft.pick(*["whole"] * 5, "narrow", "codebook", "offset")
    if texture == "narrow":
        bits = draft.pick(4, 4, 4, 2, 6)
        stored, scales = stored >> (8 - bits), scales * 2 ** (8 - bits)
    elif texture == "codebook":
        stored = draft.random.choice(draft.random.choice(stored.ravel(), draft.pick(2, 4, 15, 16)), stored.shape)
    elif texture == "offset" and draft.chance(0.5):
        zero_points = np.resize(draft.random.integers(-40, 40, draft.pick(1, len(scales))), len(scales))
    scales = scales * draft.random.choice([1, 1, 1, 1, 1e-9, 1e-3, 40, 2000], len(scales)) ** draft.chance(0.12)
    quant = Quantization(tuple(scales), tuple(zero_points), quant.axis)
    stored = np.where(_kept(draft, stored.shape), stored, quant.broadcast(stored.ndim)[1])
    return Value.constant(stored.astype(np.int8), quant=quant)


def _float_weights(draft, reals):
    """float32, or hybrid."""
    storage = draft.pick("float32", "float32", "float16", "int8")
    if storage != "int8":
        return Value.constant((reals * _kept(draft, reals.shape)).astype(storage))
    axis = draft.pick(0, None)
    scales = np.abs(reals).max() / 127 * draft.random.uniform(0.8, 1.2, 1 if axis is None else len(reals))
    stored = np.round(reals / np.abs(reals).max() * 127)
    return _integer_weights(draft, stored.astype(np.int8), Quantization(tuple(scales), (0,) * len(scales), axis))


def _weighted(draft, x, op, shape):
    if math.prod(shape) > MOST_WEIGHTS * draft.room or x.type.dtype not in (DType.INT8, DType.INT16, DType.FLOAT32):
        return None
    widens = x.type.dtype == DType.INT8 and draft.chance(0.04)
    y = strategies.weighted(draft, draft.random, x, op, shape, result=DType.INT16 if widens else None)
    node = draft.graph.nodes[-1]
    _, weights, bias = node.inputs
    if x.type.quant:
        weights = _integer_weights(draft, weights.array, weights.type.quant)
        factors = draft.random.choice([1, 1, 0, 30, -3000], shape[0]) ** draft.chance(0.15)
        bias = replace(bias, data=np.clip(bias.array * factors, -(2**30), 2**30).astype(bias.array.dtype))
    else:
        weights = _float_weights(draft, weights.array)
    node.inputs = (x, weights, bias)
    return y if node.macs <= MOST_MACS * draft.room else None


def window(draft, x, **geometry):
    if x.type.rank != 4:
        return None
    if draft.chance(0.35):
        size = draft.pick(1, 3, 3)
        return Window((size, size), pads=((size // 2,) * 2,) * 2)
    if draft.chance(0.06):
        return Window(x.type.shape[1:3])
    if draft.chance(0.1):
        geometry["size"] = draft.pick((7, 7), (10, 4), (1, 9), (9, 1), (2, 2))
    if draft.chance(0.1):
        geometry["pads"] = tuple((draft.count(0, 4), draft.count(0, 4)) for _ in range(2))
    return strategies.window(draft.random, x.type.shape, **geometry)


def _convolve(draft, x, channels, groups):
    if not (shape := window(draft, x)):
        return None
    if draft.chance(0.1):
        x = draft.apply(Pad(((0, 0), *shape.pads, (0, 0)), x.type.zero_point), x)
        shape = draft.pick(shape, replace(shape, pads=Window().pads))
    op = Conv(strategies.clamp(draft.random), shape)
    return _weighted(draft, x, op, (channels, *shape.size, x.type.shape[3] // groups))


def conv(draft, x):
    depth = (x.type.shape or (1,))[-1]
    groups = draft.pick(*(n for n in range(1, 9) if depth % n == 0)) if draft.chance(0.12) else 1
    return _convolve(draft, x, -(-draft.pick(depth, _channels(draft), _channels(draft)) // groups) * groups, groups)


def backbone(draft, x):
    """Layers as regular as those of well-known networks, which the most specialized kernels ask for."""
    if x.type.rank != 4:
        return None
    for size in (1, 3) if x.type.shape[3] % 4 else (3,):
        op = Conv(strategies.clamp(draft.random), Window((size, size), pads=((draft.pick(0, size // 2),) * 2,) * 2))
        x = x and _weighted(draft, x, op, (4 * draft.count(2, 6), size, size, x.type.shape[3]))
    return x


def depthwise(draft, x):
    depth = (x.type.shape or (1,))[-1]
    return _convolve(draft, x, depth * draft.pick(1, 1, 1, 1, 1, 2, 3, 4, 8), depth)


def dense(draft, x):
    if not x.type.rank or draft.chance(0.4):
        x = draft.reshape(x, (1, x.type.size))
    channels = min(
        draft.pick(x.type.shape[-1], _channels(draft)), max(MOST_WEIGHTS * draft.room // x.type.shape[-1], 1)
    )
    op = Dense(strategies.clamp(draft.random), rounds_once=draft.chance(0.05))
    return _weighted(draft, x, op, (channels, x.type.shape[-1]))


def matmul(draft, x):
    if x.type.rank < 2 or x.type.dtype == DType.UINT8:
        return None
    leading = draft.pick((), x.type.shape[:-2], tuple(draft.pick(1, length) for length in x.type.shape[:-2]))
    other = draft.operand(x.type.with_shape((*leading, x.type.shape[-1], draft.count(1, 12))), rescaled=True)
    width = width_of(x.type) * width_of(other.type) * math.sqrt(x.type.shape[-1]) / 3
    return draft.apply(MatMul(), x, other, quant=draft.quant(x.type.dtype, width))
