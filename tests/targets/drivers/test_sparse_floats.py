"""The kernels for pruned float layers, on each instruction set that has them, against the interpreter."""

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.codegen.plain.cases import with_weights
from tests.support import assert_kernels_match
from tinycc.compiler.types import DType, Quantization

PADDED = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}
POINTWISE = PADDED | {"size": (1, 1), "pads": ((0, 0), (0, 0))}
TARGETS = ["cortex-m7", "esp32"]


def pruned(random, add, shape, dtype=np.float32, **choices):
    """One channel has no weights, and one only its last."""
    graph = make.layer(random, add, shape, DType.FLOAT32, **choices)
    shape = graph.nodes[0].inputs[1].type.shape
    weights = random.integers(-128, 128, shape) * (random.random(shape) < 0.2)
    weights[1] = 0
    weights[2].flat = np.arange(weights[2].size) == weights[2].size - 1
    if dtype != np.int8:
        return with_weights(graph, (weights / 100).astype(dtype))
    quant = Quantization(tuple(random.uniform(0.01, 0.02, len(weights))), (0,) * len(weights), 0)
    return with_weights(graph, weights.astype(dtype), quant)


@pytest.mark.parametrize("target", TARGETS)
def test_every_tile_matches(target):
    random, graphs = np.random.default_rng(3), []
    for dtype in (np.float32, np.float16, np.int8):
        graphs += [
            pruned(random, make.add_dense, (1, 700), dtype, channels=9),
            pruned(random, make.add_dense, (11, 30), dtype, channels=300),
            pruned(random, make.add_conv, (1, 3, 8, 6), dtype, channels=5, **POINTWISE),
            pruned(random, make.add_conv, (1, 4, 5, 3), dtype, channels=7, **PADDED),
        ]
    encodings = assert_kernels_match(graphs, target, keep=lambda kernel, tuned: tuned and "sparse" in kernel.encoding)
    assert len(encodings) == 7, encodings


@pytest.mark.parametrize("target", TARGETS)
def test_a_pruned_convolution_takes_them(target):
    graph = pruned(np.random.default_rng(1), make.add_conv, (1, 16, 16, 16), channels=32, **PADDED)
    (stage,) = tinycc.compile(graph, target).sources.program.stages
    assert ", sparse, 8 pixels" in stage.kernel.encoding
