import numpy as np
import pytest

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Dense, Elementwise, Reshape
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError

FLOATS = TensorType((1, 4), DType.FLOAT32)


def chain():
    builder = Builder()
    return builder.finish(builder.elementwise("neg", builder.elementwise("abs", builder.input("x", FLOATS))))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda graph: graph.nodes.reverse(), "read before it is computed"),
        (lambda graph: graph.nodes.append(graph.nodes[-1]), "defined twice"),
        (lambda graph: graph.outputs.clear(), "no outputs"),
        (lambda graph: setattr(graph.outputs[0], "type", FLOATS.with_shape((4,))), "its result has shape"),
        (lambda graph: setattr(graph.nodes[0], "op", Reshape((5,))), "cannot take the shape"),
        (lambda graph: setattr(graph.nodes[0], "op", Elementwise("add")), "takes 2 operands"),
        (lambda graph: setattr(graph.nodes[0], "op", Elementwise("abs", clamp=(0.0, float("nan")))), "NaN"),
    ],
)
def test_a_damaged_graph_is_refused(damage, complaint):
    graph = chain()
    verify(graph)
    damage(graph)
    with pytest.raises(ModelError, match=complaint):
        verify(graph)


@pytest.mark.parametrize(
    ("type", "complaint"),
    [
        (TensorType((1 << 20, 1 << 20), DType.INT8), "limit"),
        (TensorType((4,), DType.INT8, Quantization.per_tensor(0)), "positive, finite"),
        (TensorType((4,), DType.INT8, Quantization.per_tensor(float("nan"))), "positive, finite"),
        (TensorType((4,), DType.INT8, Quantization.per_tensor(1, 128)), "zero point"),
    ],
)
def test_a_meaningless_type_is_refused(type, complaint):
    with pytest.raises(ModelError, match=complaint):
        Builder().input("x", type)


def test_weights_must_be_constant():
    operands = Value("x", FLOATS), Value("w", FLOATS), Value.constant(np.zeros(1, np.float32))
    with pytest.raises(ModelError, match="constant"):
        Builder().add(Node(Dense(), operands, (Value("y", FLOATS.with_shape((1, 1))),)))


def test_the_builder_folds_constants():
    builder = Builder()
    assert builder.elementwise("mul", Value.constant(np.int32([2, 3])), 4).array.tolist() == [8, 12]
    assert builder.graph.nodes == []
