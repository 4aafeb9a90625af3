"""Seeded families of layers that between them reach every Xtensa kernel."""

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
from tinycc.compiler.operators import Lookup
from tinycc.compiler.types import DType, Quantization, TensorType

UNPADDED = ((0, 0), (0, 0))


def with_constants(graph, weights=None, bias=None, quant=None):
    (node,) = graph.nodes
    x, old_weights, old_bias = node.inputs
    weights = Value.constant(old_weights.array if weights is None else weights, quant=quant or old_weights.type.quant)
    node.inputs = (x, weights, old_bias if bias is None else Value.constant(bias.astype(old_bias.array.dtype)))
    return graph


def convolution(random):
    return layer(random, add_conv)


def long_convolution(random):
    shape = (1, pick(random, 2, 5), pick(random, 1, 3), pick(random, 37, 72, 132, 300))
    return layer(random, add_conv, shape, channels=pick(random, 3, 5), size=pick(random, (1, 1), (2, 1), (2, 3)))


def quads(random):
    """Weights from -127 to 127 in a multiple of four channels, with some of the patterns that borrow when packed."""
    shape = (1, pick(random, 2, 5), pick(random, 1, 4), pick(random, 3, 7, 24, 72, 260, 520))
    size, groups = ((3, 3) if shape[3] < 24 else pick(random, (1, 1), (1, 1), (2, 1))), 2 if shape[3] == 72 else 1
    window = {"size": size, "dilations": (1, pick(random, 1, 2) if shape[2] > 1 else 1), "pads": ((1, 1), (1, 1))}
    graph = layer(random, add_conv, shape, channels=8, groups=groups, style="normal", **window)
    weights = graph.nodes[0].inputs[1].array.clip(-127, 127)
    edges = random.choice(np.array([-127, -1, 0, 127], np.int8), weights.shape)
    return with_constants(graph, np.where(random.random(weights.shape) < 30 / shape[3], edges, weights))


def heavy(random):
    """Its weights outgrow the cache, so its channels are taken in blocks."""
    dtype, channels = (DType.INT8, 141) if random.random() < 0.5 else (DType.FLOAT32, 29)
    return layer(random, add_conv, (1, 2, 3, 256), dtype, channels=channels, size=(1, 1), strides=(1, 1), pads=UNPADDED)


def busy(random):
    """With enough outputs for their loop to be unrolled, in rows that leave some over."""
    shape = (1, 12, pick(random, 13, 14, 15), pick(random, 1, 1, 2, 8, 24))
    size, pads = ((3, 3), ((1, 1), (1, 1))) if shape[3] < 8 else ((1, 1), UNPADDED)
    return layer(random, add_conv, shape, channels=32, size=size, strides=(1, 1), dilations=(1, 1), pads=pads)


def overpadded(random):
    """A Pad that was fused can leave whole windows in the padding."""
    pads = tuple(tuple(random.integers(0, 6, 2).tolist()) for _ in range(2))
    size = pick(random, (1, 1), (3, 3), (3, 1), (2, 3))
    shape = (1, 5, pick(random, 5, 6), pick(random, 3, 8))
    return layer(random, pick(random, add_conv, add_depthwise), shape, size=size, pads=pads)


def far_reaching(random):
    """As in a causal, dilated Conv1D. Its offsets are of the kind that crashes clang."""
    geometry = {"size": (3, 1), "strides": (4, 1), "dilations": (2048, 1), "pads": ((4096, 0), (0, 0))}
    dtype = pick(random, DType.INT8, DType.FLOAT32)
    return layer(random, add_conv, (1, 24, 1, 2), dtype, channels=2, **geometry)


def grouped(random):
    return layer(random, add_conv, (1, 5, 4, pick(random, 6, 8, 24)), groups=2)


def winograd(random):
    width, depth = pick(random, 1, 2, 5, 7), pick(random, 8, 12, 32, 108)
    size, strides = (3, pick(random, 1, 2, 3) if width > 1 else 1), (1, pick(random, 1, 1, 2))
    geometry = {"size": size, "strides": strides, "dilations": (1, pick(random, 1, 1, 2))}
    return layer(random, add_conv, (1, int(random.integers(5, 12)), width, depth), channels=8, **geometry)


def deep(random):
    """Its sums are too large for Winograd's usual scale, and its arrays too far apart to share pointers."""
    geometry = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}
    return layer(random, add_conv, (1, 4, 3, 240), channels=4, style="normal", **geometry)


def tall(random):
    """Windows that Winograd takes in several triples of rows, some of them short."""
    height, stride = pick(random, (2, 1), (4, 1), (5, 1), (7, 1), (9, 1), (5, 2), (7, 2), (10, 2), (8, 3))
    width, depth, groups = pick(
        random, (1, 14, 1), (1, 9, 1), (6, 5, 1), (6, 8, 2), (9, 2, 1), (7, 1, 1), (6, 3, 1), (3, 72, 1)
    )
    size, strides = (height, pick(random, 3, 4) if width > 1 else 1), (stride, pick(random, 1, 2))
    shape = (1, stride * int(random.integers(9, 14)) + height, width, depth)
    return layer(
        random, add_conv, shape, channels=8 * groups, groups=groups, size=size, strides=strides, dilations=(1, 1)
    )


def depthwise(random):
    return layer(random, add_depthwise, multiplier=pick(random, 1, 1, 1, 2))


def wide_depthwise(random):
    shape = (1, 3, pick(random, 4, 9, 40), pick(random, 8, 132, 260))
    return layer(random, add_depthwise, (*shape[:3], 8) if shape[2] == 40 else shape, size=pick(random, (3, 3), (5, 5)))


def column(random):
    taps = pick(random, 3, 10, 21)
    shape = (1, taps + pick(random, 0, 6), 1, pick(random, 6, 64))
    return layer(random, add_depthwise, shape, size=(taps, 1), dilations=(1, 1), pads=UNPADDED)


def dense(random, **choices):
    shape = (pick(random, 1, 1, 3), pick(random, 5, 8, 132, 640, 1200, int(random.integers(1, 99))))
    return layer(random, add_dense, shape, result=pick(random, None, None, DType.INT16), **choices)


def sparse(random):
    return dense(random, zeros=pick(random, 0.5, 0.8, 0.97, 1))


def odd_channels(random):
    """Among them are channels that are constant, that barely change, and that are scaled up."""
    graph = layer(random, pick(random, add_conv, add_depthwise), (1, 4, 3, 8))
    (node,) = graph.nodes
    (_, weights, bias), channels = node.inputs, node.output.type.shape[-1]
    factors = 2.0 ** random.choice([0, 0, pick(random, -24, -12, -7, 7)], channels)
    quant = Quantization(tuple(weights.type.quant.scales * factors), (0,) * channels, 0)
    return with_constants(graph, bias=np.clip(bias.array / factors, -(2**30), 2**30), quant=quant)


def asymmetric(random):
    """As in legacy uint8 models, the weights have zero points."""
    graph = pick(random, convolution, long_convolution, depthwise, dense)(random)
    quant = graph.nodes[0].inputs[1].type.quant
    return with_constants(graph, quant=replace(quant, zero_points=random.integers(-128, 128, len(quant.scales))))


def int16(random):
    add, shape = pick(random, (add_conv, None), (add_depthwise, None), (add_dense, None), (add_dense, (1, 96)))
    return layer(random, add, shape, DType.INT16)


def asymmetric_dense(random):
    graph = dense(random)
    return with_constants(graph, quant=Quantization.per_tensor(0.002, pick(random, -128, 127, -9, 30)))


def long_int16(random):
    """With an int32 bias, and sums that can take all 32 bits."""
    add, shape = pick(random, (add_dense, (1, 480)), (add_dense, (2, 400)), (add_conv, (1, 3, 2, 450)))
    window = {"size": (1, 1)} if add is add_conv else {}
    graph = layer(random, add, shape, DType.INT16, channels=3, style=pick(random, "uniform", "extreme"), **window)
    (node,) = graph.nodes
    node.inputs = (*node.inputs[:2], Value.constant(node.inputs[2].array.astype(np.int32)))
    return graph


def rounding_once(random):
    graph = pick(random, convolution, winograd, depthwise, dense)(random)
    graph.nodes[0].op = replace(graph.nodes[0].op, rounds_once=True)
    return graph


def floating(random):
    graph = layer(random, pick(random, add_conv, add_depthwise, add_dense), dtype=DType.FLOAT32)
    shape = graph.nodes[0].inputs[1].type.shape
    quant = Quantization(tuple(random.uniform(0.001, 0.01, shape[0])), (0,) * shape[0], 0)
    is_hybrid = random.random() < 0.4
    return with_constants(graph, random.integers(-128, 128, shape, np.int8), quant=quant) if is_hybrid else graph


def unusual_floating(random):
    """Groups, depth multipliers and float16 weights."""
    groups, each = pick(random, (1, 5), (2, 4), (3, 11), (6, 1), (6, 2))
    graph = layer(random, add_conv, (1, 4, 5, 6), DType.FLOAT32, groups=groups, channels=groups * each)
    return with_constants(graph, graph.nodes[0].inputs[1].array.astype(pick(random, np.float16, np.float32)))


def binary(random):
    def add(builder, random, x):
        shape = pick(random, x.type.shape, (1, 1, 1, x.type.shape[3]))
        other = builder.input("other", TensorType(shape, DType.INT8, quantization(random)))
        return add_binary(builder, random, *random.permutation([x, other]), function=pick(random, "add", "sub", "mul"))

    return layer(random, add, (1, 3, pick(random, 1, 5), pick(random, 2, 4, 7, 9, 24, 132)))


def lookup(random):
    table = Value.constant(random.integers(-128, 128, 256).astype(pick(random, np.int8, np.int16, np.float32)))
    return layer(random, lambda builder, _, x: builder.apply(Lookup(), x, table))


def pool(random):
    width = pick(random, 1, 8, 8)
    size = (pick(random, 1, 2, 3, 5 if width == 1 else 2, 7), min(pick(random, 1, 2, 3), width))
    return layer(random, add_pool, (1, 9, width, pick(random, 1, 4, 6, 24, 100)), size=size, pads=UNPADDED)


def padded_pool(random):
    width = pick(random, 1, 2, 7, 8)
    size = (pick(random, 2, 3, 6), min(pick(random, 1, 2, 3), 3 if width > 1 else 1))
    pads = tuple(((length - 1) // 2, length // 2) for length in size)
    shape, kind = (1, pick(random, 3, 8, 9), width, pick(random, 3, 8)), pick(random, "max", "average")
    return layer(random, add_pool, shape, kind=kind, size=size, pads=pads)


def average(random):
    shape = (1, pick(random, 2, 20), pick(random, 1, 5, 19), pick(random, 4, 24))
    pool = {"kind": "average", "size": shape[1:3], "pads": UNPADDED}
    return layer(random, add_mean, shape) if random.random() < 0.5 else layer(random, add_pool, shape, **pool)


# For each, how many to try, and patterns that some kernel's encoding must match.
FAMILIES = {
    convolution: (16, ["weights in registers", "weights streamed", "gathered windows"]),
    long_convolution: (6, ["weights streamed"]),
    quads: (12, [r"3 sums, \d", "3 sums, unpacked"]),
    heavy: (3, ["streamed.* for .* channels", "MADD"]),
    busy: (4, ["weights in registers"]),
    overpadded: (6, ["weights", "depthwise"]),
    far_reaching: (3, ["weights", "MADD"]),
    grouped: (4, ["weights streamed"]),
    winograd: (8, ["Winograd"]),
    deep: (1, ["Winograd"]),
    tall: (8, ["Winograd"]),
    depthwise: (14, ["depthwise"]),
    wide_depthwise: (4, ["depthwise"]),
    column: (5, ["a pixel at a time"]),
    dense: (12, ["raw weights$", "raw weights and inputs", "accumulating"]),
    sparse: (8, ["sparse$", "unsigned inputs"]),
    odd_channels: (10, ["weights", "depthwise"]),
    asymmetric: (10, ["weights streamed", "depthwise"]),
    asymmetric_dense: (6, ["raw weights$", "raw weights and inputs", "accumulating"]),
    long_int16: (4, ["raw weights", "weights streamed"]),
    rounding_once: (6, ["weights"]),
    int16: (10, ["weights streamed", "raw weights", "depthwise"]),
    floating: (10, ["1 pixels", "3 pixels"]),
    unusual_floating: (6, ["1 pixels", "3 pixels"]),
    binary: (12, ["add", "multiply"]),
    lookup: (4, ["lookup"]),
    pool: (16, ["max pool", "average pool"]),
    padded_pool: (10, ["max pool", "average pool"]),
    average: (8, ["sums"]),
}


def graphs_of(family, count, seed=0):
    random = np.random.default_rng(seed)
    return [family(random) for _ in range(count)]
