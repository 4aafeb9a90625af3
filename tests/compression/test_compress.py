import numpy as np
import pytest
from hypothesis import given, settings

from tests.compression.models import compressed, convnet, inputs_for, mlp, rnn, start, weights_of
from tests.passes.checks import graph_of
from tests.strategies import generators, network
from tests.support import assert_matches
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Dense, Elementwise, Softmax
from tinycc.compiler.text import to_text
from tinycc.compiler.types import DType
from tinycc.compression.activations import in_integers
from tinycc.compression.calibration import Calibration
from tinycc.compression.options import Compression
from tinycc.compression.pipeline import compress
from tinycc.compression.tracing import predictions
from tinycc.data.reader import DataReader, random_data
from tinycc.errors import TinyccError
from tinycc.frontends.lowering.linear import dense
from tinycc.passes import optimize
from tinycc.progress import quietly

MODELS = {"mlp": mlp, "convnet": convnet, "lstm": lambda: rnn("lstm"), "gru": lambda: rnn("gru")}


def dtypes(graph):
    return {value.type.dtype for node in optimize(graph).all_nodes() for value in (*node.inputs, *node.outputs)}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("quantize", "port", "error"), [("int8", DType.INT8, 0.03), ("int16x8", DType.INT16, 0.008)])
def test_quantized_models_are_close_and_all_integer(model, quantize, port, error):
    graph = MODELS[model]()
    before = to_text(graph)
    result = compressed(graph, Compression(quantize), 48)
    assert result.drift.relative_error < error
    assert DType.FLOAT32 not in dtypes(result.graph) and not result.widened
    ports = [(x.name, x.type.shape, x.type.dtype) for x in (*result.graph.inputs, *result.graph.outputs)]
    assert ports == [(x.name, x.type.shape, port) for x in (*graph.inputs, *graph.outputs)]
    assert to_text(graph) == before


@pytest.mark.parametrize("model", ["convnet", "lstm"])
def test_the_code_of_a_compressed_model_is_right(model):
    assert_matches(compressed(MODELS[model](), Compression("int4", prune=0.5), 16).graph, optimize="flash")


def test_float_ports_can_be_kept():
    graph = mlp()
    result = compressed(graph, Compression("int8", float_ports=True)).graph
    assert [x.type for x in (*result.inputs, *result.outputs)] == [x.type for x in (*graph.inputs, *graph.outputs)]
    assert all(node.output.type.quant for node in optimize(result).nodes if node.macs)


def test_weights_alone_need_no_data():
    result = compressed(rnn("lstm"), Compression("weights"), 0)
    assert {weights.dtype.name for weights in weights_of(result.graph)} == {"int8"}
    assert result.graph.outputs[0].type.dtype == DType.FLOAT32 and 0 < result.drift.relative_error < 0.02


@pytest.mark.parametrize(
    ("options", "count", "values", "error"),
    [
        (Compression("int4"), 128, 16, 0.06),
        (Compression("int8", 8), 128, 8, 0.1),
        (Compression(codebook=32), 0, 32, 0.08),
    ],
)
def test_large_layers_get_few_values(options, count, values, error):
    result = compressed(mlp(), options, count)
    small, large, _ = weights_of(result.graph)
    assert len(np.unique(large)) <= values < len(np.unique(small))
    assert options.codebook or -8 <= large.min() <= large.max() <= 7
    assert result.drift.relative_error < error


@pytest.mark.parametrize("model", MODELS)
def test_pruning_reaches_its_share_and_beats_magnitudes(model):
    graph = optimize(MODELS[model]())
    result = compressed(graph, Compression(prune=0.6), 64)
    assert 0.6 <= result.zeros < 0.61
    samples = [[x] for x in inputs_for(graph, 32, seed=5)]
    original = np.array(list(predictions(graph, samples)))
    solved = np.array(list(predictions(result.graph, samples)))
    for weights in weights_of(graph):
        weights[abs(weights) < np.quantile(abs(weights), 0.6)] = 0
    assert np.linalg.norm(solved - original) < 0.6 * np.linalg.norm(
        np.array(list(predictions(graph, samples))) - original
    )


def test_zeros_go_where_they_matter_least():
    builder, random, x = start(1, 32)
    loud, quiet = (dense(builder, x, random.normal(size=(16, 32)).astype(np.float32)) for _ in range(2))
    graph = builder.finish(
        builder.elementwise("add", loud, builder.elementwise("mul", builder.elementwise("abs", quiet), 0.01))
    )
    pruned = compressed(graph, Compression(prune=0.5)).graph
    first, second = ((node.inputs[1].array == 0).mean() for node in pruned.nodes if node.macs)
    assert min(first, second) < 0.3 and max(first, second) > 0.7


def test_patterns_hold_through_rounding():
    for node in compressed(mlp(), Compression("int4", prune_pattern="2:4")).graph.nodes:
        assert np.count_nonzero(node.inputs[1].array.reshape(-1, 4), axis=1).max() == 2
    blocks = np.concatenate(
        [
            x.reshape(-1, 4)
            for x in weights_of(compressed(mlp(), Compression("int8", prune=0.5, prune_pattern="block")).graph)
        ]
    )
    assert (~blocks.any(axis=1)).mean() >= 0.45


@pytest.mark.parametrize("model", ["mlp", "convnet"])
def test_pruning_channels_shrinks_the_tensors(model):
    graph = MODELS[model]()
    result = compressed(graph, Compression(prune=0.5, prune_pattern="channels"), 64)
    before, after = (sum(x.size for x in weights_of(each)) for each in (graph, result.graph))
    assert 0.3 * before < after <= 0.5 * before
    assert result.drift.relative_error < 0.35


def test_a_quantized_model_is_pruned_in_its_own_scales_and_a_pruned_one_stays_so():
    graph = compressed(mlp(), Compression("int4")).graph
    pruned = compressed(graph, Compression(prune=0.6))
    assert [node.output.type for node in pruned.graph.nodes] == [node.output.type for node in optimize(graph).nodes]
    assert pruned.zeros >= 0.6 and len(np.unique(weights_of(pruned.graph)[1])) <= 16
    sparse = optimize(compressed(mlp(), Compression(prune=0.7)).graph)
    for old, new in zip(weights_of(sparse), weights_of(compressed(sparse, Compression("int8")).graph), strict=True):
        assert not new[old == 0].any()


def test_a_layer_that_calibration_found_silent_still_saturates_rightly():
    builder, _, x = start(1, 64)
    constants = Value.constant(np.ones((1, 64), np.float32)), Value.constant(np.float32([-63.9999]))
    graph = builder.finish(builder.apply(Dense((0.0, np.inf)), x, *constants))
    data = DataReader(graph).read(np.ones((4, 64)) * [[1], [-1], [0], [0.5]], "data")
    graph = compress(graph, Compression("weights"), stand_in=data).graph
    quantized = in_integers(Calibration(graph, DType.INT8, list(data), quietly, {}), float_ports=False)
    outputs = [Interpreter(quantized).run([np.full((1, 64), step, np.int8)])[0].item() for step in range(-128, 120)]
    assert set(outputs) == {-128}


def test_states_tables_and_normalizations_are_quantized():
    graph = graph_of("""
        input %token: int32[1]
        state %past: float32[3,8] = random
        const %table: float32[10,8] = random
        const %small: float32[] = [0.001]
        const %w: float32[4,32] = random
        const %b: float32[4] = random
        %now: float32[1,8] = gather(%table, %token, axis=0)
        %window: float32[4,8] = concat(%past, %now, axis=0)
        %next: float32[3,8] = slice(%window, starts=(1, 0), shape=(3, 8), steps=(1, 1))
        %squares: float32[4,8] = elementwise(%window, function="square")
        %power: float32[4,1] = reduce(%squares, kind="mean", axes=(1))
        %floor: float32[4,1] = elementwise(%power, %small, function="add")
        %gain: float32[4,1] = elementwise(%floor, function="rsqrt")
        %normal: float32[4,8] = elementwise(%window, %gain, function="mul")
        %flat: float32[1,32] = reshape(%normal, shape=(1, 32))
        %y: float32[1,4] = dense(%flat, %w, %b)
        %best: int32[1,1] = arg_reduce(%y, kind="max", axis=1)
        update %past = %next
        output %y
        output %best
    """)
    data = random_data(graph, 64)
    result = compress(graph, Compression("int8"), data).graph
    assert result.states[0].value.type.dtype == DType.INT8 and result.inputs[0].type == graph.inputs[0].type
    before, after = (np.array([y for y, _ in predictions(each, data)]) for each in (graph, result))
    assert np.linalg.norm(after - before) < 0.03 * np.linalg.norm(before)


@pytest.mark.parametrize("function", ["sqrt", "log"])
def test_quiet_energies_survive_beside_loud_ones(function):
    builder, random, x = start(1, 8)
    bands = dense(builder, builder.elementwise("square", x), np.eye(4, dtype=np.float32).repeat(2, axis=1))
    graph = builder.finish(builder.elementwise(function, builder.elementwise("add", bands, 1e-9)))
    quiet, loud = random.uniform(1, 2, (2, 32, 8)) * [[[0.01]], [[2]]]
    reader = DataReader(graph)
    result = compress(graph, Compression("int16x8"), reader.read(np.concatenate([quiet, loud]), "data")).graph
    before, after = (np.array(list(predictions(each, reader.read(quiet, "data")))) for each in (graph, result))
    np.testing.assert_allclose(after, before, rtol=0.03)
    assert_matches(result)


@pytest.mark.parametrize("function", ["logistic", "tanh"])
def test_no_steps_are_spent_where_an_activation_is_flat(function):
    builder, random, x = start(1, 4)
    logits = builder.elementwise("mul", builder.elementwise("abs", x), np.float32([1, 1, 1, 60]))
    graph = builder.finish(builder.elementwise(function, builder.elementwise("sub", logits, x)))
    data = DataReader(graph).read(random.normal(size=(256, 4)), "data")
    (activation,) = [x for x in compress(graph, Compression("int8"), data).graph.nodes if x.op == Elementwise(function)]
    assert activation.inputs[0].type.scale < 10 / 255  # The numbers reach 180.


def test_a_long_softmax_keeps_its_likeliest_class_in_16_bits():
    builder, _, x = start(1, 500)
    graph = builder.finish(builder.apply(Softmax(), x))
    data = DataReader(graph).read(20 * np.eye(8, 500), "data")
    assert compress(graph, Compression("int16x8"), data).drift.largest_error < 0.001


def test_numbers_too_large_to_solve_for_are_refused():
    graph = mlp()
    with pytest.raises(TinyccError, match="--data-scale"):
        compress(graph, Compression("int8"), DataReader(graph).read(inputs_for(graph) * 1e25, "data"))


@pytest.mark.parametrize(
    "options", [Compression("int8", prune=0.3), Compression("int16x8"), Compression("int4")], ids=str
)
@settings(max_examples=15)
@given(generators)
def test_random_networks_compress(options, random):
    graph = network(random, dtype=DType.FLOAT32, shape=(1, 7, 5, 4))
    result = compress(graph, options, random_data(graph, 8))
    assert result.widened or DType.FLOAT32 not in dtypes(result.graph)
    assert result.drift.relative_error < (0.03 if options.quantize == "int16x8" else 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int7"}, "int8, int16x8, int4, weights"),
        ({"prune": 80}, "such as 0.8"),
        ({"prune": float("nan")}, "such as 0.8"),
        ({"prune_pattern": "4:2"}, "N:M"),
        ({"prune": 0.8, "prune_pattern": "2:4"}, "cannot reach"),
        ({"codebook": 1}, "from 2 to"),
        ({"quantize": "int8"}, "give --calibration"),
        ({"prune": 0.5}, "give --calibration"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(TinyccError, match=message):
        compressed(mlp(), Compression(**options), 0)


def test_an_unreachable_share_of_channels_is_refused():
    with pytest.raises(TinyccError, match="at most 0%"):
        compressed(mlp((8, 4)), Compression(prune=0.5, prune_pattern="channels"))
