"""Kinds of model that have broken other tools, and the ways in which weights are stored."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.frontends.tflite import layers
from tests.frontends.tflite.layers import RandomModel, nodes
from tests.support import assert_matches
from tests.tflite_writer import NONE, RELU, SAME, VALID, Model
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Conv, Dense, Gather, Scan
from tinycc.compiler.types import DType
from tinycc.data.samples import random_samples


def test_causal_dilated_convolution_with_a_dynamic_batch_is_one_convolution(agrees):
    model = RandomModel("int8")
    model.dense(layers.causal_dilated_convolution(model), model.weights(3, 45), shape=(None, 3))
    graph = agrees(model, "LiteRT")
    assert [node.op.window.dilations for node in nodes(graph, Conv)] == [(1, 2)]
    assert {node.op.mnemonic for node in graph.nodes} == {"pad", "reshape", "conv", "dense"}


def test_long_dense_layer_with_two_results(agrees):
    model = RandomModel("int8")
    model.dense(model.x(1, 1280), model.weights(2, 1280, axis=0), quant=(1.0, 3))
    agrees(model)


def test_strided_depthwise_layer_on_a_spectrogram(agrees):
    model = RandomModel("int8")
    options = {"padding": SAME, "stride_h": 2, "stride_w": 2, "depth_multiplier": 8}
    model.conv(model.x(1, 49, 20, 1), model.weights(1, 10, 8, 8, axis=3), "DEPTHWISE_CONV_2D", **options)
    agrees(model)


def test_grouped_convolution(agrees):
    model = RandomModel("int8")
    model.conv(model.x(1, 8, 8, 8), model.weights(12, 3, 3, 2, axis=0), padding=SAME)
    agrees(model)


def test_mean_of_a_sequence(agrees):
    model = RandomModel("int8")
    model.op("MEAN", model.x(None, 30, 8), 1, shape=(None, 8), quant=model.quant(), keep_dims=False)
    agrees(model)


def test_same_padding_of_an_even_input_goes_after_it(agrees):
    model = RandomModel("int8")
    model.conv(model.x(1, 8, 8, 3), model.weights(4, 3, 3, 3, axis=0), padding=SAME, stride_h=2, stride_w=2)
    assert agrees(model).nodes[0].op.window.pads == ((0, 1), (0, 1))


def test_input_shape_resizes_a_dynamic_batch(agrees):
    model = RandomModel()
    model.dense(layers.flatten_dynamic_batch(model, model.x(None, 2, 3), 6), model.weights(4, 6), shape=(None, 4))
    assert agrees(model).outputs[0].type.shape == (1, 4)
    assert agrees(model, "LiteRT", input_shapes={"0": (5, 2, 3)}).outputs[0].type.shape == (5, 4)


def test_computed_shape_is_that_in_the_file_or_is_pinned(agrees):
    model = RandomModel("int16")
    shape, x = model.input((4,), "int32", name="size"), model.x(1, 1, 5, 3)
    options = {"padding": VALID, "stride_h": 2, "stride_w": 2}
    model.op("TRANSPOSE_CONV", shape, model.weights(2, 4, 4, 3, axis=0), x, like=2, shape=(1, 4, 12, 2), **options)
    assert len(assert_matches(agrees(model)).graph.inputs) == 2
    assert len(agrees(model, input_values={"size": [1, 4, 12, 2]}).inputs) == 1


def test_dynamic_dimension_has_the_length_in_the_file(agrees):
    model = RandomModel()
    x = model.x(None, None, 3)
    x.table.shape = [1, 49, 3]
    model.op("NEG", x)
    assert agrees(model).inputs[0].type.shape == (1, 49, 3)


def test_channel_of_zeros_may_have_no_scale(agrees):
    model = RandomModel("int8")
    weights = model.data((2, 1, 1, 3)) * np.int8([0, 1]).reshape(2, 1, 1, 1)
    model.conv(model.x(1, 5, 5, 3), model.constant(weights, (np.array([0, 0.003]), 0, 0)), shape=(1, 5, 5, 2))
    assert_matches(agrees(model))


def test_uint8_model_keeps_its_ports_and_computes_in_int8(agrees):
    model = RandomModel("uint8")
    model.conv(model.conv(model.x(1, 6, 6, 3), model.weights(4, 3, 3, 3)), model.weights(2, 1, 1, 4))
    graph = agrees(model, "LiteRT")
    assert [node.output.type.dtype for node in graph.nodes] == ["int8", "int8", "int8", "uint8"]


def test_hybrid_weights_stay_int8(agrees):
    model = RandomModel()
    x = model.conv(model.x(1, 6, 6, 8), model.weights(8, 3, 3, 8, axis=0, dtype="int8"))
    model.dense(model.op("RESHAPE", x, [1, 128]), model.weights(20, 128, dtype="int8"))
    model.lstm(model.x(1, 3, 16), 16, weights="int8")
    graph = agrees(model, "LiteRT")
    weighted = [*nodes(graph, Conv | Dense), *nodes(nodes(graph, Scan)[0].op.body, Dense)]
    assert [node.inputs[1].type.dtype for node in weighted] == [DType.INT8] * 4


def test_float16_weights_stay_float16(agrees):
    model = RandomModel()
    weights = model.op("DEQUANTIZE", model.weights(1, 3, 3, 4, dtype="float16"), shape=(1, 3, 3, 4), dtype="float32")
    model.conv(model.x(1, 5, 5, 4), weights, "DEPTHWISE_CONV_2D", depth_multiplier=1)
    (node,) = agrees(model, "LiteRT").nodes
    assert node.inputs[1].type.dtype == DType.FLOAT16


def test_int4_weights_are_unpacked(agrees):
    model = RandomModel("int8")
    weights = model.constant(model.data(8, "uint8"), (0.05, 0), shape=(3, 5), dtype="int4")
    model.dense(model.x(9, 5), weights, shape=(9, 3))
    agrees(model)


def sparse_model(width):
    model = RandomModel()
    dense = model.data((6, 8), "float32") * np.repeat(model.rng.random((6, 8 // width)) < 0.4, width, axis=1)
    blocks = dense.reshape(6, -1, width)
    kept = blocks.any(axis=2)
    rows, columns, inner = (schema.DimensionMetadataT() for _ in range(3))
    rows.denseSize, inner.denseSize, columns.format = 6, width, schema.DimensionType.SPARSE_CSR
    columns.arraySegmentsType, columns.arraySegments = schema.SparseIndexVector.Int32Vector, schema.Int32VectorT()
    columns.arrayIndicesType, columns.arrayIndices = schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT()
    columns.arraySegments.values = [0, *np.cumsum(kept.sum(axis=1)).tolist()]
    columns.arrayIndices.values = np.nonzero(kept)[1].tolist()
    packed = model.constant(blocks[kept], shape=(6, 8))
    packed.table.sparsity = sparsity = schema.SparsityParametersT()
    sparsity.dimMetadata = [rows, columns, inner][: 2 + (width > 1)]
    sparsity.traversalOrder, sparsity.blockMap = ([0, 1, 2], [1]) if width > 1 else ([0, 1], None)
    model.dense(model.x(2, 8), model.op("DENSIFY", packed, shape=(6, 8)), shape=(2, 6))
    return model, dense


@pytest.mark.parametrize("width", [1, 4])
def test_sparse_weights_are_densified(width, agrees):
    model, dense = sparse_model(width)
    np.testing.assert_array_equal(agrees(model, "LiteRT").nodes[0].inputs[1].array, dense)


def test_layers_share_their_constants(load):
    model = RandomModel("uint8")
    x, weights = model.x(1, 4, 4, 3), model.weights(1, 1, 1, 3)
    options = {"padding": VALID, "stride_h": 1, "stride_w": 1, "depth_multiplier": 1}
    for _ in range(2):
        x = model.op("DEPTHWISE_CONV_2D", x, weights, None, shape=x.shape, **options)
    first, second = nodes(load(model), Conv)
    assert first.inputs[1:] == second.inputs[1:]


def test_values_have_the_names_in_the_file(load):
    model = Model()
    x = model.input((2, 3), name="x")
    for name in ("same", "same", ""):
        x = model.op("NEG", x, results=[model.tensor((2, 3), name=name)])
    names = [node.name for node in load(model).nodes]
    assert names[0] == "same" and len({*names, ""}) == 4


def test_mediapipe_transposed_convolution(agrees):
    model = RandomModel()
    operands = model.x(1, 4, 5, 3), model.weights(2, 2, 2, 3), model.data(2)
    options = np.array([1, 2, 2], "<i4").view(np.uint8)
    model.op("CUSTOM:Convolution2DTransposeBias", *operands, shape=(1, 8, 10, 2), custom_options=options)
    agrees(model, "LiteRT")


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_embedding_table_stays_compressed(dtype, agrees):
    model = RandomModel()
    table = model.op("DEQUANTIZE", model.weights(9, 4, dtype=dtype), shape=(9, 4), dtype="float32")
    model.op("GATHER", table, model.op("ARG_MAX", model.x(5, 9), 1, dtype="int32", output_type=2), axis=0)
    graph = agrees(model, "TFLM" if dtype == "int8" else "LiteRT")
    assert nodes(graph, Gather)[0].inputs[0].type.dtype == dtype
    assert_matches(graph)


def test_model_that_only_litert_runs_rounds_as_litert_does(load, tmp_path):
    from ai_edge_litert.interpreter import Interpreter as LiteRT
    from ai_edge_litert.interpreter import OpResolverType

    model = RandomModel("int8")
    x = model.x(200, 4)
    zeros = model.op(
        "FILL", model.op("SHAPE", x, dtype="int32", out_type=2), model.constant(np.int8(0), (1.0, 0)), like=1
    )
    model.dense(model.op("ADD", x, zeros, fused_activation_function=NONE), model.weights(30, 4), quant=(0.02, 0))
    graph = load(model)
    ((sample,),) = random_samples(graph.inputs, 1)
    litert = LiteRT(model_content=model.to_bytes(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    litert.set_tensor(x.index, sample)
    litert.invoke()
    expected = litert.get_tensor(litert.get_output_details()[0]["index"])
    np.testing.assert_array_equal(Interpreter(graph).run([sample])[0], expected)


def _normalized_locally(x):
    sums = np.stack([np.square(x[..., max(c - 2, 0) : c + 3]).sum(axis=-1) for c in range(x.shape[-1])], axis=-1)
    return x / (1.5 + 0.3 * sums) ** 0.75


@pytest.mark.parametrize(
    ("kind", "dtype", "count", "options", "function"),
    [
        ("ADD_N", "int8", 3, {}, lambda a, b, c: a + b + c),
        ("DIV", "int8", 2, {"fused_activation_function": RELU}, lambda a, b: np.maximum(a / b, 0)),
        ("ADD_N", "int8", 40, {}, lambda *terms: sum(terms)),
        ("ZEROS_LIKE", "int8", 1, {}, np.zeros_like),
        ("RELU6", "int8", 1, {}, lambda x: np.clip(x, 0, 6)),
        (
            "LOCAL_RESPONSE_NORMALIZATION",
            "float32",
            1,
            {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75},
            _normalized_locally,
        ),
    ],
)
def test_operator_is_right_where_tflm_is_wrong(kind, dtype, count, options, function, load):
    model, shape = RandomModel(dtype), (1, 9, 40, 8)
    quant, result = ((0.06, -20), (0.1, 5)) if dtype == "int8" else (None, None)
    model.op(kind, *(model.x(*shape, quant=quant) for _ in range(count)), shape=shape, quant=result, **options)
    graph = load(model)
    (sample,) = random_samples(graph.inputs, 1)
    output = graph.outputs[0].type
    with np.errstate(all="ignore"):
        expected = np.nan_to_num(function(*(dequantize(x, graph.inputs[0].type) for x in sample))).clip(-13.3, 12.2)
    got = dequantize(Interpreter(graph).run(sample)[0], output)
    np.testing.assert_allclose(got, expected, atol=output.scale if result else 1e-5)
