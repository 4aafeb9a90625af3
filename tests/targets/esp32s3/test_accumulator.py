"""Random inputs come nowhere near the ends of a sum's range, so these are made to."""

import numpy as np
import pytest

import tinycc
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv
from tinycc.compiler.types import DType, Quantization, TensorType

CHANNELS, TURNS = 16, 16


def pointwise(weights, multiplier):
    builder, unit = Builder(), Quantization.per_tensor(1.0, 0)
    x = builder.input("x", TensorType((1, 2 * TURNS + 2, CHANNELS, weights.shape[1]), DType.INT8, unit))
    constants = Value.constant(weights[:, None, None], quant=unit), Value.constant(np.zeros(CHANNELS, np.int32))
    return builder.finish(builder.apply(Conv(), x, *constants, quant=Quantization.per_tensor(1 / multiplier, 3)))


def there_and_back(weights):
    """For each channel, inputs that drive its sum as far one way as they can, and from some tap on the other way."""
    depth = weights.shape[1]
    rises = np.arange(depth) < np.linspace(0, depth, TURNS + 1)[:, None, None]
    rises = np.concatenate([rises, ~rises])
    return np.where(rises == (weights > 0), 127, -128).astype(np.int8)[None]


@pytest.mark.parametrize(
    ("depth", "multiplier", "carries"),
    [
        (32, 2**-12.3, False),  # It fits.
        (48, 2**-8.3, False),  # It saturates, far above the greatest output.
        (48, 2**-12.3, True),  # It would saturate among the outputs.
        (96, 2**-8.3, True),  # It could come back from there.
        (1500, 2**-17.3, True),  # The counts need all their bits.
    ],
)
def test_sums_are_exact_to_the_ends_of_their_range(depth, multiplier, carries):
    random = np.random.default_rng(depth)
    weights = (random.integers(110, 128, (CHANNELS, depth)) * random.choice([-1, 1], (CHANNELS, depth))).astype(np.int8)
    graph, x = pointwise(weights, multiplier), there_and_back(weights)
    net = tinycc.compile(graph, "esp32s3")
    (stage,) = net.sources.program.stages
    assert "vector lanes" in stage.kernel.encoding
    assert ("with carries" in stage.kernel.encoding) == carries
    (node,) = graph.nodes
    assert np.array_equal(net.run(x), node.op.requantize(x.astype(np.int64) @ weights.T, node.signature))
