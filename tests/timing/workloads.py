"""One kind of network at several sizes, saved in every format, with data for it."""

from dataclasses import dataclass

import numpy as np
import onnx

from tests import strategies
from tests.fuzz.to_tflite import Translation
from tests.keras import files as keras
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Conv
from tinycc.compiler.text import to_text
from tinycc.compiler.types import DType, TensorType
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
        x = builder.input("x", TensorType((1, self.side, self.side, 3), dtype, strategies.quantization(random, dtype)))

        def convolve(x, size, stride, **choices):
            pads = ((size // 2, size // 2),) * 2 if stride == 1 else ((0, 1),) * 2
            geometry = {"size": (size, size), "strides": (stride, stride), "dilations": (1, 1), "pads": pads}
            builder.layer_name = f"layer{len(builder.graph.nodes)}"
            return strategies.add_conv(builder, random, x, style="normal", **geometry, **choices)

        x = convolve(x, 3, 2, channels=self.channels)
        for _ in range(self.blocks):
            x = convolve(convolve(x, 3, 1, channels=self.channels, groups=self.channels), 1, 1, channels=self.channels)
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
