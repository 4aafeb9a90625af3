"""Small float models, and data with the correlations that real data has."""

import numpy as np

from tests.strategies import weighted
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Conv, Dense, Pool, Reduce, Softmax, Window
from tinycc.compiler.types import DType, TensorType
from tinycc.compression.layers import layers_of
from tinycc.compression.pipeline import compress
from tinycc.data.reader import DataReader, random_data
from tinycc.frontends.lowering import recurrent
from tinycc.passes import optimize

RELU = (0.0, np.inf)


def start(*shape):
    builder = Builder()
    return builder, np.random.default_rng(1), builder.input("x", TensorType(shape, DType.FLOAT32))


def mlp(widths=(12, 48, 32, 4), softmax=False):
    builder, random, x = start(1, widths[0])
    for number, width in enumerate(widths[1:], 1):
        builder.layer_name = f"dense{number}"
        op = Dense(RELU) if number < len(widths) - 1 else Dense()
        x = weighted(builder, random, x, op, (width, x.type.shape[1]))
    builder.graph.nodes[-1].inputs[2].data.fill(0)
    return builder.finish(builder.apply(Softmax(4.0), x, name="scores") if softmax else x)


def convnet():
    builder, random, x = start(1, 8, 8, 3)
    same = Window((3, 3), pads=((1, 1), (1, 1)))
    x = weighted(builder, random, x, Conv(RELU, same), (16, 3, 3, 3))
    x = builder.elementwise("add", builder.elementwise("mul", x, random.normal(size=16)), random.normal(size=16))
    wide = weighted(builder, random, x, Conv(RELU, same), (24, 3, 3, 16))
    wide = weighted(builder, random, wide, Conv(RELU, same), (24, 3, 3, 1))
    x = builder.elementwise("add", x, weighted(builder, random, wide, Conv(), (16, 1, 1, 24)))
    x = builder.elementwise("swish", builder.apply(Pool("max", Window((2, 2), (2, 2))), x))
    x = builder.reshape(builder.apply(Reduce("mean", (1,)), x), (1, 64))
    return builder.finish(weighted(builder, random, x, Dense(), (5, 64)))


def rnn(kind):
    builder, random, x = start(6, 1, 4)
    cell, gates = {"lstm": (recurrent.LstmCell, 4), "gru": (recurrent.GruCell, 3)}[kind]
    kernel, feedback = (random.normal(0, 0.4, (gates * 8, depth)).astype(np.float32) for depth in (4, 8))
    builder.layer_name = kind
    _, (last, *_) = recurrent.run(builder, cell(kernel, feedback), x)
    builder.layer_name = "head"
    return builder.finish(weighted(builder, random, last, Dense(), (3, 8)))


def inputs_for(graph, count=128, seed=0):
    (port,) = graph.inputs
    mixing = np.random.default_rng(7).normal(size=(6, port.type.size)) / 6**0.5
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 6)) @ mixing + random.normal(0, 0.05, (count, port.type.size))
    return x.reshape(count, *port.type.shape).astype(np.float32)


def compressed(graph, compression, count=128):
    data = DataReader(graph).read(inputs_for(graph, count), "data") if count else None
    return compress(graph, compression, data, stand_in=random_data(graph, 8))


def weights_of(graph):
    return [layer.weights.array for layer in layers_of(optimize(graph)).values()]
