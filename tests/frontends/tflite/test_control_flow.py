"""Variables, loops and branches."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.frontends.tflite import catalog, layers
from tests.frontends.tflite.layers import RandomModel, nodes
from tests.support import assert_matches
from tinycc.compiler.operators import Elementwise, Scan


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_resource_variable_is_a_state(dtype, agrees):
    model = RandomModel(dtype)
    layers.streaming_convolution(model)
    (state,) = agrees(model, samples=5).states
    assert state.initial.shape == (1, 3, 1, 4) and state.initial.std() > 0


def test_variable_that_is_never_assigned_is_a_constant(agrees):
    model = RandomModel()
    start = model.subgraph()
    start.op("ASSIGN_VARIABLE", layers.variable(start), model.data((4, 1, 1, 3)), results=[])
    model.op("CALL_ONCE", results=[], init_subgraph_index=start.index)
    weights = model.op("READ_VARIABLE", layers.variable(model), shape=(4, 1, 1, 3), dtype="float32")
    model.conv(model.x(1, 2, 2, 3), weights, shape=(1, 2, 2, 4))
    assert not agrees(model).states


def test_fused_lstm_is_a_loop(agrees):
    model = RandomModel("int8")
    model.lstm(model.x(1, 28, 5), 6)
    graph = agrees(model)
    assert [node.op.length for node in nodes(graph, Scan)] == [28] and len(graph.states) == 2


@pytest.mark.parametrize(("write", "runtime"), [("slices", "LiteRT"), ("update", "TFLM")])
@pytest.mark.parametrize("backwards", [False, True])
def test_while_over_a_sequence_is_a_loop(write, runtime, backwards, agrees):
    model = RandomModel()
    layers.keras_rnn(model, 5, write, backwards)
    (node,) = nodes(agrees(model, runtime), Scan)
    assert (node.op.length, node.op.carried, node.op.sequences) == (5, 1, 1)


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_while_that_computes_with_its_counter_is_unrolled(steps, agrees):
    def step(body, counter, following, x):
        return [body.op("ADD", x, body.op("CAST", following, shape=(), dtype="float32"), shape=x.shape)]

    model = RandomModel()
    model.outputs = layers.counted_loop(model, [model.x(4)], steps, step)
    assert not nodes(agrees(model), Scan)


@pytest.mark.parametrize("constant", [False, True, None])
def test_if_computes_both_branches_unless_its_condition_is_constant(constant, agrees):
    model = RandomModel()
    condition = model.input((1,), "bool") if constant is None else np.array([constant])
    then, otherwise = model.subgraph(), model.subgraph()
    for branch, kind in [(then, "NEG"), (otherwise, "ABS")]:
        branch.op(kind, branch.input((5,)), shape=(5,))
    indices = {"then_subgraph_index": then.index, "else_subgraph_index": otherwise.index}
    model.op("IF", condition, model.x(5), like=1, shape=(5,), **indices)
    graph = agrees(model, samples=8)
    functions = {node.op.function for node in nodes(graph, Elementwise)}
    assert functions == {False: {"abs"}, True: {"neg"}, None: {"abs", "neg", "select"}}[constant]


def test_composite_is_its_decomposition(load):
    model = RandomModel()
    inner = model.subgraph()
    inner.op("NEG", inner.input((5,)), shape=(5,))
    model.op("STABLEHLO_COMPOSITE", model.x(5), shape=(5,))
    (operator,), options = model.table.operators, schema.StableHLOCompositeOptionsT()
    options.decompositionSubgraphIndex = inner.index
    operator.builtinOptions2Type, operator.builtinOptions2 = schema.BuiltinOptions2.StableHLOCompositeOptions, options
    assert load(model).nodes[0].op.function == "neg"


def test_other_signatures_are_not_looked_at(load):
    model = RandomModel()
    training = model.subgraph()
    training.op("CUSTOM:FlexReluGrad", training.input((5,)), shape=(5,))
    model.op("NEG", model.x(5), shape=(5,))
    assert len(load(model).nodes) == 1


@pytest.mark.parametrize(
    ("dtype", "add"),
    [
        ("float32", layers.keras_rnn),
        ("int8", layers.streaming_convolution),
        ("int8", lambda model: model.lstm(model.x(2, 4, 5), 6, cell_clip=1.0)),
        ("int8", catalog.svdf),
        ("int8", catalog.top_k),
        ("int8", catalog.cumulative_sum),
        ("float32", catalog.parts_at_computed_positions),
    ],
)
def test_loops_and_states_compile(dtype, add, load):
    model = RandomModel(dtype)
    add(model)
    assert_matches(load(model), samples=4)
