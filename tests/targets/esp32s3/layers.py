"""Seeded families of layers that between them reach every vector kernel."""

from dataclasses import replace

import numpy as np

from tests.strategies import (
    add_binary,
    add_conv,
    add_dense,
    add_depthwise,
    add_mean,
    add_pool,
    layer,
    pick,
    quantization,
)
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Concat, Pad, Slice
from tinycc.compiler.types import DType, TensorType

WIDTHS = (1, 2, 3, 8, 12, 16, 20, 24, 32, 33, 38, 48)
"""Channel counts of every alignment, below and above a vector's."""


def shape(random, depth=None):
    return 1, int(random.integers(1, 8)), pick(random, 1, 2, 4, 5, 8, 14), depth or pick(random, *WIDTHS)


def convolution(random):
    return layer(random, add_conv, shape(random, pick(random, 1, 3, 6, 8, 16)), channels=pick(random, *WIDTHS))


def folded(random):
    add, channels = pick(random, (add_conv, pick(random, 2, 4, 8)), (add_depthwise, None))
    choices = {"channels": channels} if channels else {"strides": (1, 1)}
    size, pads = pick(random, ((1, 1), ((0, 0), (0, 0))), ((3, 3), ((1, 1), (1, 1))))
    return layer(random, add, (1, 3, 16, pick(random, 4, 8)), size=size, pads=pads, dilations=(1, 1), **choices)


def long_convolution(random):
    image, size = (1, 3, pick(random, 1, 3), pick(random, 37, 72, 128, 300)), pick(random, (1, 1), (2, 1), (3, 3))
    return layer(random, add_conv, image, channels=pick(random, 5, 16, 24), size=size)


def overpadded(random):
    pads = tuple(tuple(random.integers(0, 6, 2).tolist()) for _ in range(2))
    return layer(random, pick(random, add_conv, add_depthwise), shape(random), size=(2, 3), pads=pads)


def grouped(random):
    groups, inputs, outputs = pick(random, (2, 3, 4), (12, 1, 2), (3, 5, 8), (2, 8, 32), (5, 1, 3), (9, 1, 4))
    return layer(random, add_conv, shape(random, groups * inputs), groups=groups, channels=groups * outputs)


def depthwise(random):
    return layer(random, add_depthwise, shape(random, pick(random, *WIDTHS[1:])))


def odd_channels(random):
    """Some channels are far steeper or flatter than the rest, so that no one shift serves them all."""
    add = pick(random, add_conv, add_conv, add_depthwise)
    choices = {"channels": 20} if add is add_conv else {}
    graph = layer(random, add, (1, 4, 3, pick(random, 20, 100)), size=(3, 1), style="normal", **choices)
    (node,) = graph.nodes
    x, weights, bias = node.inputs
    count = len(weights.array)
    spread = 2.0 ** random.choice([0, 0, 0, 0, -9, -4, 7, 11], count)
    quant = replace(
        weights.type.quant, scales=tuple(spread * weights.type.quant.scales[0]), zero_points=(0,) * count, axis=0
    )
    node.inputs = x, Value.constant(weights.array, quant=quant), bias
    return graph


def dense(random):
    rows, depth = pick(random, (), (), (3,)), pick(random, 5, 16, 70, 128, 336, 1000)
    result = pick(random, None, None, None, DType.INT16) if not rows else None
    return layer(random, add_dense, (1, *rows, depth), channels=pick(random, 1, 3, 16, 40), result=result)


def pool(random):
    kind = pick(random, "max", "average")
    geometry = {"size": pick(random, (2, 1), (2, 2), (3, 3)), "pads": ((0, 0), (0, 0))} if kind == "average" else {}
    return layer(random, add_pool, (1, 6, pick(random, 3, 4, 9), pick(random, *WIDTHS)), kind=kind, **geometry)


def whole_image(random):
    image = (1, int(random.integers(2, 8)), *shape(random)[2:])
    if random.random() < 0.5:
        return layer(random, add_mean, image)
    return layer(random, add_pool, image, size=image[1:3], strides=(1, 1), pads=((0, 0), (0, 0)))


def elementwise(random):
    image = shape(random, pick(random, *WIDTHS[1:]))

    def add(builder, random, x):
        other = TensorType(pick(random, image, image, (1, 1, 1, image[3])), DType.INT8, quantization(random))
        operands = pick(random, list, reversed)([x, builder.input("b", other)])
        return add_binary(builder, random, *operands, function=pick(random, "add", "sub", "mul"))

    return layer(random, add, image)


def int16(random):
    add, depth = pick(random, (add_conv, pick(random, 1, 3, 8, 40)), (add_depthwise, pick(random, *WIDTHS[1:])))
    choices = {"channels": pick(random, *WIDTHS)} if add is add_conv else {}
    return layer(random, add, shape(random, depth), DType.INT16, **choices)


def copies(random):
    image, axis = shape(random), pick(random, 1, 2, 3, 3, 3)

    def concatenate(builder, random, x):
        other = builder.input("b", x.type.with_shape((*image[:axis], pick(random, *WIDTHS, 150), *image[axis + 1 :])))
        return builder.apply(Concat(axis), x, other, x)

    def cut(builder, random, x):
        starts = [int(random.integers(length)) if index in (1, axis) else 0 for index, length in enumerate(image)]
        return builder.apply(Slice(tuple(starts), tuple(np.subtract(image, starts).tolist()), (1,) * 4), x)

    def pad(builder, random, x):
        pads = [(pick(random, 0, 3, 16), pick(random, 1, 8)) if index == axis else (0, 0) for index in range(4)]
        return builder.apply(Pad(tuple(pads), 5), x)

    return layer(
        random, pick(random, concatenate, cut, pad), image, pick(random, DType.INT8, DType.INT8, DType.FLOAT32)
    )


FAMILIES = {  # How many of each, and what must be among their kernels' encodings.
    convolution: (12, ["16 channels"]),
    folded: (6, ["2 pixels at once", "4 pixels at once"]),
    long_convolution: (6, ["with carries"]),
    overpadded: (4, ["16 channels"]),
    grouped: (6, ["16 channels"]),
    depthwise: (10, ["lanes$", "by groups"]),
    odd_channels: (5, ["in C"]),
    dense: (10, ["vectors$", "as the input comes", "with carries"]),
    pool: (10, ["lanes$", "by groups"]),
    whole_image: (6, ["sums in vector lanes"]),
    elementwise: (14, ["16 elements"]),
    int16: (14, ["carries, a byte", "groups, a byte", "lanes, a byte"]),
    copies: (18, ["copied in vectors"]),
}


def graphs_of(family, count, seed=0):
    return [family(np.random.default_rng([seed, index])) for index in range(count)]
