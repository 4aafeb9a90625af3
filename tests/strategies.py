"""Seeded random layers and networks. Each function takes a `numpy.random.Generator`; keywords pin a choice."""

import math

import numpy as np
from hypothesis import strategies

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Concat, Conv, Dense, Elementwise, Pad, Pool, Reduce, Slice, Softmax, Window
from tinycc.compiler.types import DType, Quantization, TensorType

generators = strategies.integers(0, 2**32 - 1).map(np.random.default_rng)
"""For `@given(generators)`."""


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def quantization(random, dtype=DType.INT8, scale=None):
    if dtype.is_float:
        return None
    scale = scale or random.uniform(0.01, 0.1) / (256 if dtype == DType.INT16 else 1)
    zero_point = 0 if dtype == DType.INT16 else pick(random, -128, -128, 0, 127, *random.integers(-128, 128, 3))
    return Quantization.per_tensor(scale, zero_point)


def clamp(random):
    return pick(random, NO_CLAMP, NO_CLAMP, (0.0, math.inf), (0.0, 6.0), (-1.0, 1.0))


def window(random, shape, size=None, strides=None, dilations=None, pads=None):
    size = size or pick(random, (1, 1), (3, 3), (3, 3), (5, 5), (3, 1), tuple(random.integers(1, 6, 2).tolist()))
    strides = strides or pick(random, (1, 1), (1, 1), (2, 2), tuple(random.integers(1, 4, 2).tolist()))
    dilations = dilations or pick(random, (1, 1), (1, 1), (1, 1), tuple(random.integers(1, 3, 2).tolist()))
    style, chosen = pick(random, "same", "same", "valid", "any"), []
    for axis in (0, 1):
        reach = (size[axis] - 1) * dilations[axis]
        if style == "valid" and shape[1 + axis] > reach:
            chosen.append((0, 0))
        else:
            before = int(random.integers(reach + 1)) if style == "any" else reach // 2
            chosen.append((before, reach - before))
    return Window(size, strides, dilations, pads or tuple(chosen))


def weighted(builder, random, x, op, shape, *, style=None, zeros=0.0, result=None):
    """A conv or dense layer whose scales keep most results off the rails. Styles: normal, uniform, extreme."""
    depth, channels, dtype = math.prod(shape[1:]), shape[0], x.type.dtype
    kept = random.random(shape) >= zeros
    if dtype.is_float:
        weights = (random.normal(size=shape) * kept / math.sqrt(depth)).astype(np.float32)
        return builder.apply(op, x, Value.constant(weights), Value.constant(random.normal(size=channels).astype("f4")))
    weights = {
        "normal": lambda: np.clip(random.normal(0, 35, shape), -127, 127),
        "uniform": lambda: random.integers(-128, 128, shape),
        "extreme": lambda: np.where(random.random(shape) < pick(random, 0, 0.5, 1), -128, 127),
    }[style or pick(random, "normal", "normal", "uniform", "extreme")]()
    weights = (weights * kept).astype(np.int8)
    per_channel = random.random() < 0.7
    scales = random.uniform(0.3, 1.5, channels if per_channel else 1) / (60 * math.sqrt(depth))
    quant = Quantization(tuple(scales), (0,) * len(scales), 0 if per_channel else None)
    wide = dtype == DType.INT16
    centre = -weights.reshape(channels, -1).sum(axis=1) * -x.type.zero_point * pick(random, 0, 1, 1)
    bias = (centre + random.normal(0, 1500 * math.sqrt(depth), channels) * (256 if wide else 1)).astype(np.int64)
    bias = Value.constant(bias if wide and random.random() < 0.7 else bias.astype(np.int32))
    result = result or dtype
    scale = x.type.scale * random.uniform(0.7, 2) / (256 if result != dtype else 1)
    output = quantization(random, result, scale)
    return builder.apply(op, x, Value.constant(weights, quant=quant), bias, dtype=result, quant=output)


def add_conv(builder, random, x, *, channels=None, groups=1, style=None, zeros=0.0, **geometry):
    channels = channels or groups * pick(random, 4, 8, 16, *random.integers(1, 20, 2).tolist())
    op = Conv(clamp(random), window(random, x.type.shape, **geometry))
    shape = (channels, *op.window.size, x.type.shape[3] // groups)
    return weighted(builder, random, x, op, shape, style=style, zeros=zeros)


def add_depthwise(builder, random, x, *, multiplier=1, **choices):
    depth = x.type.shape[3]
    return add_conv(builder, random, x, channels=depth * multiplier, groups=depth, **choices)


def add_dense(builder, random, x, *, channels=None, **choices):
    shape = (channels or pick(random, 8, 16, *random.integers(1, 40, 2).tolist()), x.type.shape[-1])
    return weighted(builder, random, x, Dense(clamp(random)), shape, **choices)


def add_pool(builder, random, x, *, kind=None, **geometry):
    shape = window(random, x.type.shape, dilations=(1, 1), **geometry)
    return builder.apply(Pool(kind or pick(random, "max", "average"), shape), x)


def add_mean(builder, random, x, *, axes=(1, 2)):
    return builder.apply(Reduce("mean", axes), x, quant=quantization(random, x.type.dtype, x.type.scale * 0.7))


def add_binary(builder, random, a, b=None, *, function="add"):
    b = b or builder.input("b", TensorType(a.type.shape, a.type.dtype, quantization(random, a.type.dtype)))
    scale = a.type.scale * b.type.scale * 100 if function == "mul" else a.type.scale + b.type.scale
    op = Elementwise(function, clamp=clamp(random))
    return builder.apply(op, a, b, quant=quantization(random, a.type.dtype, scale * random.uniform(0.5, 1.2)))


def image_shape(random):
    depth = pick(random, 1, 3, 4, 8, 16, 24, int(random.integers(1, 20)))
    return (1, int(random.integers(1, 13)), pick(random, 1, *random.integers(1, 13, 4).tolist()), depth)


def layer(random, add, shape=None, dtype=DType.INT8, **choices):
    """A graph of one layer, such as `layer(random, add_conv, (1, 9, 7, 8), size=(3, 3))`."""
    builder = Builder()
    x = builder.input("x", TensorType(shape or image_shape(random), dtype, quantization(random, dtype)))
    return builder.finish(add(builder, random, x, **choices))


def network(random, blocks=None, shape=None, dtype=DType.INT8):
    """Chains, residual blocks, branches and gates, then sometimes a classifier or a second output."""
    builder = Builder()
    shape = shape or (1, int(random.integers(6, 40)), pick(random, 1, 5, 8, 13, 24), pick(random, 1, 3, 4, 8))
    x = builder.input("x", TensorType(shape, dtype, quantization(random, dtype)))
    seen = []
    for number in range(blocks or random.integers(1, 7)):
        builder.layer_name = f"block{number}"
        x = pick(random, add_conv, add_conv, add_depthwise, add_pool, *BLOCKS)(builder, random, x)
        seen.append(x)
    if (head := pick(random, None, "mean", "flatten")) is not None:
        x = add_mean(builder, random, x) if head == "mean" else x
        x = add_dense(builder, random, builder.reshape(x, (1, x.type.size)))
        if dtype != DType.INT16 and random.random() < 0.3:
            x = builder.apply(Softmax(), x, quant=x.type.quant and Quantization.per_tensor(1 / 256, -128))
    return builder.finish(x, *([pick(random, *seen)] if random.random() < 0.2 else []))


def _same_size(add, builder, random, x, **choices):
    size = pick(random, (1, 1), (3, 3), (5, 1))
    pads = tuple((length // 2, length // 2) for length in size)
    return add(builder, random, x, size=size, strides=(1, 1), dilations=(1, 1), pads=pads, **choices)


def _residual(builder, random, x):
    wide = _same_size(add_depthwise, builder, random, _same_size(add_conv, builder, random, x))
    return add_binary(builder, random, x, _same_size(add_conv, builder, random, wide, channels=x.type.shape[3]))


def _branches(builder, random, x):
    axis = pick(random, 3, 3, 1, 2)
    return builder.apply(Concat(axis), *(_same_size(add_conv, builder, random, x, channels=8) for _ in range(2)))


def _gate(builder, random, x):
    gate = add_dense(builder, random, add_mean(builder, random, x), channels=x.type.shape[3])
    return add_binary(builder, random, x, gate, function="mul")


def _activation(builder, random, x):
    return builder.apply(Elementwise(pick(random, "abs", "leaky_relu", "hard_swish"), alpha=0.2), x)


def _border(builder, random, x):
    pads = ((0, 0), *(tuple(random.integers(0, 3, 2).tolist()) for _ in range(2)), (0, 0))
    return builder.apply(Pad(pads, pick(random, x.type.zero_point, 3)), x)


def _crop(builder, random, x):
    _, height, width, depth = x.type.shape
    start, step = int(random.integers((height + 1) // 2)), pick(random, 1, 1, 2)
    rows = max((height - start) // step - pick(random, 0, 2), 1)
    return builder.apply(Slice((0, start, 0, 0), (1, rows, width, depth), (1, step, 1, 1)), x)


BLOCKS = (_residual, _residual, _branches, _gate, _activation, _border, _crop)
