import numpy as np
import pytest

from tinycc.compiler.builder import Builder
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.types import DType, TensorType
from tinycc.passes import optimize


def gate(emit, x, divisor=2**0.5):
    return emit("add", emit("erf", emit("div", x, divisor)), 1.0)


@pytest.mark.parametrize(
    ("spelling", "joined"),
    [
        (lambda emit, x, y: emit("mul", emit("mul", x, gate(emit, x)), 0.5), "gelu"),
        (lambda emit, x, y: emit("mul", emit("mul", 0.5, x), gate(emit, x)), "gelu"),
        (lambda emit, x, y: emit("mul", x, emit("mul", gate(emit, x), 0.5)), "gelu"),
        (lambda emit, x, y: emit("mul", emit("logistic", x), x), "swish"),
        (lambda emit, x, y: emit("mul", emit("logistic", x), y), None),
        (lambda emit, x, y: emit("mul", emit("mul", x, gate(emit, y)), 0.5), None),
        (lambda emit, x, y: emit("mul", emit("mul", x, gate(emit, x, 1.5)), 0.5), None),
        (lambda emit, x, y: emit("mul", emit("mul", x, gate(emit, x)), 0.4), None),
    ],
)
def test_only_a_true_gelu_or_swish_becomes_one_layer(spelling, joined):
    builder, data = Builder(), list(np.random.default_rng(0).normal(0, 2, (2, 40)).astype(np.float32))
    x, y = (builder.input(name, TensorType((40,), DType.FLOAT32)) for name in "xy")
    graph = builder.finish(spelling(builder.elementwise, x, y))
    optimized = optimize(graph)
    functions = [node.op.function for node in optimized.nodes]
    assert functions == [joined] if joined else not {"gelu", "swish"} & set(functions)
    np.testing.assert_allclose(Interpreter(optimized).run(data)[0], Interpreter(graph).run(data)[0], 1e-5, 1e-6)
