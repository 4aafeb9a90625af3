"""One kind of network at several sizes, saved in every format, with data for it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tests import strategies
from tests.frontends.keras import files as keras
from tests.fuzz.to_tflite import Translation
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Conv, Window
from tinycc.compiler.text import to_text
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.frontends.onnx import export

CLASSES = 10


@dataclass(frozen=True)
class Workload:
    """A convolution, `blocks` of a depthwise and a pointwise one, a mean and a dense layer."""

    side: int
    blocks: int
    channels: int
    samples: int

    def write(self, folder):
        integer, real = self._graph(DType.INT8), self._graph(DType.FLOAT32)
        Translation(integer).write(folder / "int8.tflite")
        (folder / "int8.tir").write_text(to_text(integer), encoding="utf-8")
        onnx.save(export(real), folder / "float.onnx")
        (folder / "float.keras").write_bytes(keras.keras_bytes(_as_keras(real)))
        random = np.random.default_rng(0)
        x = random.uniform(-1, 1, (self.samples, self.side, self.side, 3)).astype(np.float32)
        np.savez(folder / "data.npz", x=x, y=random.integers(CLASSES, size=self.samples))

    def _graph(self, dtype):
        builder, random = Builder(), np.random.default_rng(0)
        quant = None if dtype.is_float else Quantization.per_tensor(0.05, -128)
        x = builder.input("x", TensorType((1, self.side, self.side, 3), dtype, quant))

        def convolve(x, size, depth, stride=1):
            pads = (size // 2 - (stride > 1), size // 2)
            op = Conv((0.0, math.inf), Window((size, size), (stride, stride), pads=(pads, pads)))
            builder.layer_name = f"layer{len(builder.graph.nodes)}"
            y = strategies.weighted(builder, random, x, op, (self.channels, size, size, depth), style="normal")
            y.type = replace(y.type, quant=quant)  # A random zero point would often leave nothing above the ReLU.
            return y

        x = convolve(x, 3, 3, stride=2)
        for _ in range(self.blocks):
            x = convolve(convolve(x, 3, 1), 1, self.channels)
        x = builder.reshape(strategies.add_mean(builder, random, x), (1, self.channels))
        return builder.finish(strategies.add_dense(builder, random, x, channels=CLASSES, style="normal"))


def _as_keras(graph):
    layers = []
    for node in (node for node in graph.nodes if isinstance(node.op, Conv)):
        (x, kernel, bias), window = node.inputs, node.op.window
        settings = {"kernel_size": window.size, "strides": window.strides, "padding": "same", "activation": "relu"}
        settings |= {"name": node.name, "filters": bias.type.size, "groups": x.type.shape[3] // kernel.type.shape[3]}
        layers.append(keras.layer("Conv2D", kernel.array.transpose(1, 2, 3, 0), bias.array, **settings))
    _, weights, bias = graph.nodes[-1].inputs
    head = keras.layer("GlobalAveragePooling2D"), keras.dense(weights.array.T, bias.array)
    return keras.sequential(graph.inputs[0].type.shape[1:], *layers, *head)


WORKLOADS = {
    "Tiny": Workload(side=4, blocks=1, channels=4, samples=10),
    "Usual": Workload(side=24, blocks=14, channels=64, samples=100),
    "10x layers": Workload(side=24, blocks=153, channels=64, samples=100),
    "10x weights": Workload(side=24, blocks=14, channels=216, samples=100),
    "10x samples": Workload(side=24, blocks=14, channels=64, samples=1000),
}
