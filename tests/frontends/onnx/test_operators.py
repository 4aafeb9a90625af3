"""Each ONNX operator against onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from tests.frontends.onnx.models import Net, assert_close, assert_imports, floats, integers, ints, single
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Gather, Resize, Scan
from tinycc.frontends.onnx import import_model
from tinycc.frontends.onnx.operators.resize import POSITIONS, ROUNDINGS

IMAGE, CUBE, SIGNAL = floats(1, 4, 7, 6), floats(2, 3, 4), floats(2, 4, 9)
POSITIVE, WHOLE = floats(2, 3, 4, low=0.1), integers(2, 3, 4, dtype=np.int32)
VOLUME = floats(2, 2, 5, 4, 6)
CHANNELS, F = floats(4, low=0.5), np.float32

CASES = [
    *(
        single(kind, CUBE, opset=20)
        for kind in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "HardSwish", "Mish", "Neg")
    ),
    *(
        single(kind, CUBE, opset=20)
        for kind in ("Round", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Tanh", "Gelu")
    ),
    *(single(kind, CUBE) for kind in ("Relu", "Selu", "HardSigmoid", "IsNaN", "Identity", "com.microsoft.Gelu")),
    *(single(kind, POSITIVE / 2) for kind in ("Log", "Sqrt", "Reciprocal", "Tan", "Asin", "Acos", "Atan")),
    *(single(kind, CUBE, alpha=0.7) for kind in ("Elu", "LeakyRelu", "Celu", "Selu", "ThresholdedRelu")),
    *(single(kind, CUBE, floats(3, 1), computed=1) for kind in ("Add", "Sub", "Mul", "Div", "PRelu", "Equal")),
    *(single(kind, CUBE, floats(4)) for kind in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")),
    *(single(kind, CUBE, floats(4), floats(3, 1), computed=1) for kind in ("Max", "Min", "Sum", "Mean")),
    *(single(kind, CUBE > 0, floats(4) > 0, computed=1) for kind in ("And", "Or", "Xor")),
    *(single(kind, WHOLE, np.int32([7, -7, 3, -2])) for kind in ("Div", "Mod")),
    *(single("Cast", CUBE, to=to) for to in (TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT)),
    single("CastLike", WHOLE, F(1)),
    single("Not", CUBE > 0),
    *(single("IsInf", F([1, np.inf, -np.inf]), **{f"detect_{side}": 0}) for side in ("positive", "negative")),
    single("Mod", CUBE, F(0.7), fmod=1),
    single("Where", CUBE > 0, floats(4), F(3), computed=1),
    single("Pow", CUBE, F(2)),
    single("Pow", POSITIVE, ints(3)),
    single("Gelu", CUBE, approximate="tanh", opset=20),
    single("HardSigmoid", CUBE, alpha=0.5, beta=0.3),
    single("Clip", CUBE, min=-0.5, max=1.0, opset=10),
    single("Clip", CUBE, None, F(0.5)),
    single("Clip", CUBE, np.array(F(-1)), F(0.5), computed=1),
    # Shapes and movement.
    single("Reshape", CUBE, ints(0, -1, 2)),
    single("Flatten", IMAGE, axis=-1),
    single("Squeeze", IMAGE),
    single("Squeeze", IMAGE, axes=[0], opset=11),
    single("Unsqueeze", CUBE, ints(-1, 1)),
    single("Transpose", CUBE),
    single("Expand", floats(3, 1), ints(2, 1, 4)),
    single("Tile", CUBE, ints(2, 1, 3)),
    single("Dropout", CUBE, ratio=0.3, opset=10),
    single("Concat", CUBE, floats(2, 1, 4), axis=-2, computed=1),
    single("Split", SIGNAL, axis=2, num_outputs=2, outputs=2, opset=18),
    single("Split", SIGNAL, axis=1, split=[1, 3], outputs=2, opset=11),
    single("Slice", IMAGE, starts=[1, -3], ends=[99, -1], axes=[1, 3], opset=9),
    single("Slice", IMAGE, ints(-1, -99), ints(-(2**63), -99), ints(2, -1), ints(-2, -1)),
    *(single("Pad", IMAGE, ints(0, 0, 2, 1, 0, 1, 0, 3), mode=mode, opset=19) for mode in ("reflect", "edge", "wrap")),
    single("Pad", IMAGE, ints(1, -2, -1, 2), F(5), ints(1, -1), opset=18),
    single("Pad", CUBE, pads=[0, 1, 0, 0, 0, 2], value=1.5, opset=10),
    *(single("Gather", IMAGE, index, axis=2) for index in (np.int64(-1), ints(5, 3, 1), ints(0, 0, 4), ints([1], [2]))),
    single("Gather", floats(9, 4), ints([3, -1], [0, 8]), computed=1),
    *(single("GatherND", CUBE, ints([1, 2], [0, -1]), computed=computed) for computed in (0, 1)),
    single("GatherND", CUBE, ints([[2], [-3]], [[0], [1]]), batch_dims=1, computed=1),
    *(single("GatherElements", CUBE, ints([[2, -1]], [[0, 1]]), axis=1, computed=computed) for computed in (0, 1)),
    single("ScatterElements", CUBE, ints([[2, -1]], [[0, 1]]), floats(2, 1, 2), axis=1),
    single("ScatterND", CUBE, ints([1, 0], [1, 1]), floats(2, 4)),
    single("ScatterND", CUBE, ints([1, 2], [0, 0]), floats(2, 4)),
    *(single("DepthToSpace", floats(1, 12, 3, 2), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    single("SpaceToDepth", floats(1, 3, 4, 6), blocksize=2),
    *(single("Trilu", CUBE, np.int64(1), upper=upper) for upper in (0, 1)),
    single("OneHot", ints([1, -1], [0, 2]), np.int64(4), F([0.5, 2]), axis=1),
    single("ReverseSequence", CUBE, ints(3, 3), batch_axis=0, time_axis=1),
    # Products.
    single("MatMul", CUBE, floats(4, 5)),
    single("MatMul", CUBE, floats(4)),
    single("MatMul", CUBE, floats(3, 1, 4, 2), computed=1),
    single("Gemm", floats(2, 4), floats(5, 4), floats(5), transB=1),
    single("Gemm", floats(4, 2), floats(4, 5), floats(2, 1), transA=1, alpha=0.5, beta=2.0),
    single("Einsum", CUBE, floats(4, 2, 5), equation="abc,cde->abde"),
    single("Einsum", CUBE, floats(2, 5, 4), equation="...qd,...kd->...kq", computed=1),
    single("Einsum", CUBE, floats(4, 5), floats(5, 6), equation="bij,jk,kl"),
    # Along whole axes.
    single("CumSum", CUBE, np.int64(1), exclusive=1, reverse=1),
    single("CumSum", WHOLE.astype(np.int64), np.int64(-1)),
    *(
        single("TopK", x, ints(2), axis=1, largest=largest, outputs=2)
        for x in (np.round(CUBE), WHOLE)
        for largest in (0, 1)
    ),
    single("TopK", CUBE, k=4, outputs=2, opset=9),
    *(single("STFT", floats(2, 45, 1), np.int64(step), floats(12), np.int64(12)) for step in (5, 16)),
    single("DFT", floats(2, 7, 3, 1), onesided=1),
    single("DFT", floats(2, 6, 2), inverse=1),
    # Windows.
    single("Conv", IMAGE, floats(6, 2, 3, 2), floats(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]),
    *(
        single("Conv", IMAGE, floats(3, 4, 2, 3), auto_pad=rule, strides=[2, 2])
        for rule in ("SAME_UPPER", "SAME_LOWER")
    ),
    single("Conv", SIGNAL, floats(4, 1, 3), group=4, pads=[4, 0], dilations=[2]),
    single("Conv", VOLUME, floats(3, 2, 2, 3, 2), floats(3), pads=[1, 0, 1, 0, 1, 1], strides=[2, 1, 2]),
    single("ConvTranspose", IMAGE, floats(4, 3, 3, 2), floats(6), group=2, strides=[2, 3], pads=[1, 0, 0, 1]),
    single("ConvTranspose", SIGNAL, floats(4, 3, 3), strides=[2], output_padding=[1], dilations=[2]),
    single("ConvTranspose", IMAGE, floats(4, 2, 3, 3), strides=[2, 2], output_shape=[14, 12]),
    *(
        single("ConvTranspose", IMAGE, floats(4, 2, 3, size), strides=[2, 2], auto_pad=rule)
        for rule, size in itertools.product(("SAME_UPPER", "SAME_LOWER", "VALID"), (1, 4))
    ),
    single("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    single("MaxPool", integers(1, 2, 9, dtype=np.uint8), kernel_shape=[3], auto_pad="SAME_UPPER"),
    *(
        single("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], opset=19, **choices)
        for choices in ({}, {"count_include_pad": 1}, {"ceil_mode": 1}, {"count_include_pad": 1, "ceil_mode": 1})
    ),
    single("MaxPool", IMAGE, kernel_shape=[2, 3], dilations=[3, 2], strides=[2, 1], pads=[1, 2, 0, 1], ceil_mode=1),
    single("AveragePool", VOLUME, kernel_shape=[3, 1, 2], strides=[2, 1, 2], pads=[1, 0, 1, 0, 0, 1]),
    single("Resize", IMAGE, None, F([1, 1, 2, 0.7]), mode="cubic"),
    *(single(kind, SIGNAL) for kind in ("GlobalAveragePool", "GlobalMaxPool")),
    single("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
    single("Resize", IMAGE, F([1, 1, 2, 1.5]), mode="linear", opset=10),
    single("Resize", IMAGE, F([1, 1, 0.6, 1.5]), opset=10),
    single("Resize", SIGNAL, None, None, ints(20), axes=[2], mode="linear", opset=18),
    single("Resize", IMAGE, None, F([1, 2, 2, 1]), mode="linear"),
    # Reductions and normalizations.
    *(single(f"Reduce{kind}", POSITIVE, axes=[0, -1], keepdims=0) for kind in ("Mean", "Max", "Min", "Prod", "LogSum")),
    *(single(f"Reduce{kind}", CUBE, ints(1), opset=18) for kind in ("Sum", "L1", "L2", "SumSquare", "LogSumExp")),
    single("ReduceSum", CUBE),
    single("ReduceSum", CUBE, noop_with_empty_axes=1),
    single("ArgMax", np.round(CUBE), axis=-1, keepdims=0, select_last_index=1),
    single("ArgMin", CUBE, axis=1),
    *(single(kind, CUBE, axis=1, opset=opset) for kind in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    single("BatchNormalization", IMAGE, floats(4), -CHANNELS, floats(4) / 2, CHANNELS, epsilon=0.1),
    single("BatchNormalization", IMAGE, floats(4), -CHANNELS, floats(4) / 2, CHANNELS, computed=4),
    single("Attention", IMAGE, IMAGE[:, :2], IMAGE[:, 2:], is_causal=1, computed=2, opset=23),
    single("InstanceNormalization", IMAGE, CHANNELS, floats(4)),
    single("GroupNormalization", IMAGE, CHANNELS, floats(4), num_groups=2, opset=21),
    single("LayerNormalization", CUBE, floats(3, 4), floats(3, 4), axis=1),
    single("RMSNormalization", CUBE, CHANNELS, opset=23),
    *(single("LpNormalization", CUBE, p=order, axis=1) for order in (1, 2)),
    single("LRN", IMAGE, size=3, alpha=0.5),
]


@pytest.mark.parametrize("net", CASES, ids=lambda net: net.nodes[-1].op_type)
def test_operator_agrees_with_onnxruntime(net):
    assert_imports(net)


@pytest.mark.parametrize("coordinates", POSITIONS)
@pytest.mark.parametrize("rounding", [None, *ROUNDINGS])
@pytest.mark.parametrize("size", [(14, 12), (4, 9), (1, 6)])
def test_resize_samples_where_onnxruntime_does(coordinates, rounding, size):
    mode = {"nearest_mode": rounding} if rounding else {"mode": "linear"}
    empty, sizes = F([]), ints(1, 4, *size)
    assert_imports(
        single("Resize", IMAGE, empty, empty, sizes, coordinate_transformation_mode=coordinates, opset=11, **mode)
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"coordinate_transformation_mode": "align_corners", "mode": "linear"},
        {"mode": "linear"},
    ],
)
def test_usual_upsampling_is_one_resize(attributes):
    graph = assert_imports(single("Resize", IMAGE, None, F([1, 1, 2, 2]), **attributes))
    assert [type(node.op) for node in graph.nodes if isinstance(node.op, Resize | Gather)] == [Resize]


def recurrent_net(kind, direction="forward", *extra, **attributes):
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind], 1 + (direction == "bidirectional")
    net, states = Net(), 1 + (kind == "LSTM")
    weights = floats(count, gates * 3, 4) / 2, floats(count, gates * 3, 3) / 2, floats(count, gates * 6)
    x, initial = net.input(floats(5, 2, 4)), [net.input(floats(count, 2, 3) + state) for state in range(states)]
    net(kind, x, *weights, None, *initial, *extra, outputs=1 + states, hidden_size=3, direction=direction, **attributes)
    return net


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layer_is_a_loop(kind, direction):
    graph = assert_imports(recurrent_net(kind, direction))
    assert sum(isinstance(node.op, Scan) for node in graph.nodes) == 1 + (direction == "bidirectional")


def test_recurrent_options():
    assert_imports(recurrent_net("GRU", linear_before_reset=1))
    assert_imports(recurrent_net("LSTM", "forward", floats(1, 9)))
    activations = ["HardSigmoid", "LeakyRelu", "Softsign"]
    assert_imports(recurrent_net("LSTM", activations=activations, activation_alpha=[0.3, 0.1], activation_beta=[0.4]))


def test_batch_first_layout_is_the_same_recurrence():
    usual, flipped = recurrent_net("LSTM", "bidirectional"), recurrent_net("LSTM", "bidirectional", layout=1)
    flipped.feeds = {name: x.swapaxes(0, 1) for name, x in usual.feeds.items()}
    sequence, *states = Interpreter(import_model(usual.model())).run(usual.sample)
    got = Interpreter(import_model(flipped.model())).run(flipped.sample)
    assert_close(got, [sequence.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


def test_shape_arithmetic_folds_away():
    net = Net()
    x = net.input(IMAGE)
    rows = net("Div", net("Size", x), net("Gather", net("Shape", x, start=1), np.int64(-1)))
    flat = net("Reshape", x, net("Concat", net("Unsqueeze", rows, ints(0)), net("Constant", value_ints=[-1]), axis=0))
    ramp = net("Cast", net("Range", np.int64(12), np.int64(0), np.int64(-2)), to=TensorProto.FLOAT)
    fill = net("ConstantOfShape", net("Shape", flat), value=numpy_helper.from_array(F([3])))
    net("Add", flat, net("Mul", ramp, fill))
    assert [node.op.mnemonic for node in assert_imports(net).nodes] == ["reshape", "elementwise"]


def test_empty_slice_joins_as_nothing():
    net = Net()
    x = net.input(CUBE)
    net("Concat", net("Slice", x, ints(3), ints(3), ints(1)), net("Neg", x), axis=1)
    assert_imports(net)


def interpreted(net):
    return Interpreter(import_model(net.model())).run(net.sample)


def test_nodes_out_of_order_are_sorted():
    net = Net()
    last = net("Neg", net("Exp", net.input(CUBE)))
    net.nodes.reverse()
    assert_imports(net, last)


def test_crop_reaches_into_the_other_sides_border():
    assert_close(interpreted(single("Pad", F([1]), ints(-2, 2), F(9))), [F([9])])


def test_negative_one_hot_index_is_off_before_opset_11():
    assert_close(interpreted(single("OneHot", ints(-1, 1), np.int64(2), F([0, 1]), opset=9)), [F([[0, 0], [0, 1]])])


def test_selu_has_other_defaults_before_opset_6():
    assert interpreted(single("Selu", F([1]), opset=1))[0] == F(1.0507)


def test_gemm_ignores_its_offset_when_beta_is_zero():
    assert_close(interpreted(single("Gemm", F([[2]]), F([[3]]), F([np.inf]), beta=0.0)), [F([[6]])])


def test_log_sum_exp_of_masked_row_is_minus_infinity():
    assert interpreted(single("ReduceLogSumExp", F([-np.inf, -np.inf]))) == [-np.inf]


def test_erfc_as_tf2onnx_writes_it():
    (erf,), (erfc,) = (interpreted(single(kind, CUBE)) for kind in ("Erf", "Erfc"))
    assert_close([erfc], [1 - erf])


def test_broadcast_axis_of_the_oldest_opsets():
    net = single("Add", IMAGE, CHANNELS, broadcast=1, axis=1, opset=1)
    assert_close(interpreted(net), [IMAGE + CHANNELS[:, None, None]])
