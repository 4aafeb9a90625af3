"""Each case adds a few layers of one kind, with random attributes and scales, to a `RandomModel`."""

from dataclasses import dataclass

import numpy as np
from tflite import TensorType

from tests.frontends.tflite.layers import ACTIVATIONS, RandomModel
from tests.tflite_writer import NONE, RELU, RELU6, SAME, VALID


@dataclass(frozen=True)
class Case:
    add: object
    name: str
    dtype: str
    runtime: str

    def model(self, seed=0, copies=1):
        model = RandomModel(self.dtype, seed)
        for _ in range(copies):
            self.add(model)
        return model

    def __str__(self):
        return f"{self.name}-{self.dtype}"


CASES = []
ALL = "float32 int8 int16"


def case(tflm="", litert="", name=None):
    """The element types to hold to TFLM, and those to hold to LiteRT."""

    def register(add):
        for runtime, dtypes in (("TFLM", tflm), ("LiteRT", litert)):
            CASES.extend(Case(add, name or add.__name__, dtype, runtime) for dtype in dtypes.split())
        return add

    return register


def unary(m, kind, quant=None, x=None, **options):
    x = x or m.x(4, 700, quant=m.quant(0.5, 200))
    return m.op(kind, x, shape=x.shape, quant=quant or m.quant(1, 40), **options)


def binary(m, kind, quant=None, **options):
    a, b = m.pick(((2, 9, 8, 7),) * 2, ((2, 9, 8, 7), (7,)), ((2, 1, 8, 7), (2, 9, 1, 1)), ((1,), (2, 9, 8, 7)))
    options = {"quant": quant or m.quant(10, 100)} | options
    return m.op(kind, m.x(*a), m.x(*b), shape=(2, 9, 8, 7), **options)


def unit(m, width, zero_point):
    """The fixed scale of a bounded activation's result."""
    return {"int8": (width / 256, zero_point), "uint8": (width / 256, zero_point + 128), "int16": (2**-15, 0)}.get(
        m.dtype
    )


for kind in ("ADD", "SUB", "MUL"):
    case(ALL, "uint8", kind)(lambda m, kind=kind: binary(m, kind, fused_activation_function=m.pick(*ACTIVATIONS)))
for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case("float32 int8", name=kind)(lambda m, kind=kind: m.op(kind, m.x(50, 1), m.x(50), shape=(50, 50), dtype="bool"))
for kind in ("MINIMUM", "MAXIMUM"):
    case(ALL, name=kind)(lambda m, kind=kind: binary(m, kind))
for kind in ("ABS", "RELU"):
    case(ALL, name=kind)(lambda m, kind=kind: unary(m, kind))
for kind in ("HARD_SWISH", "ELU"):
    case("float32 int8", name=kind)(lambda m, kind=kind: unary(m, kind, m.quant(2, 40)))
for kind in ("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "GELU"):
    case(litert="int8", name=kind)(lambda m, kind=kind: unary(m, kind))
case(ALL, name="SQUARED_DIFFERENCE")(lambda m: binary(m, "SQUARED_DIFFERENCE", m.quant(50, 900)))
case(ALL, name="LEAKY_RELU")(lambda m: unary(m, "LEAKY_RELU", alpha=m.rng.uniform(-0.5, 1.5)))
case(ALL, "uint8", "LOGISTIC")(lambda m: unary(m, "LOGISTIC", unit(m, 1, -128)))
case(ALL, "uint8", "TANH")(lambda m: unary(m, "TANH", unit(m, 2, 0)))


@case("int16")
def activations_of_powers_of_two(m):
    for kind in ("LOGISTIC", "TANH"):
        unary(m, kind, unit(m, 1, 0), m.x(3000, quant=(2.0 ** m.count(-14, -9) * m.pick(1, 1.0003), 0)))


@case("float32")
def float_functions(m):
    for kind in ("CEIL", "COS", "EXP", "FLOOR", "NEG", "RELU6", "ROUND", "SIN", "SQUARE", "ZEROS_LIKE"):
        unary(m, kind)
    for kind in ("LOG", "RSQRT", "SQRT"):
        unary(m, kind, x=unary(m, "EXP"))
    for kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        m.op(kind, m.x(3, 4), [0.3, -0.11, 0.07, -2.0], shape=(3, 4))
    m.op("CUMSUM", m.x(3, 4, 5), m.count(0, 2), exclusive=m.pick(False, True), reverse=m.pick(False, True))
    m.op("SUM", m.x(), [0], shape=(), keep_dims=False)
    m.op("FULLY_CONNECTED", m.x(3, 7), m.weights(5, 7), m.x(5), shape=(3, 5), keep_num_dims=False)
    m.op("L2_POOL_2D", m.x(1, 6, 7, 3), filter_height=2, filter_width=3, **m.window())


@case(litert="float32")
def functions_that_tflm_lacks(m):
    unary(m, "SIGN")
    m.op("ATAN2", m.op("RELU", m.x(300)), m.op("FLOOR", m.op("MUL", m.x(300), 3.0)))
    m.op("ATAN2", m.x(300), m.x(300))
    unary(m, "GELU", approximate=m.pick(False, True))
    m.op("POW", unary(m, "EXP"), 0.7)
    m.op("REDUCE_PROD", m.x(2, 3, 4), [m.count(-3, 2)], keep_dims=False)
    m.op("TILE", m.x(2, 3), m.op("BROADCAST_ARGS", [2, 1], [3]), shape=(4, 9))
    m.op(
        "ONE_HOT",
        m.op("ARG_MAX", m.x(3, 2, 5), 2, dtype="int32", output_type=2),
        5,
        2.0,
        -1.0,
        like=2,
        axis=m.count(-1, 2),
    )
    m.op("SELECT", m.op("LESS", m.x(3), 0.0, dtype="bool"), m.x(3, 3), m.x(3, 3), like=1)
    m.op("REDUCE_ANY", m.op("LESS", m.x(9, 2), 0.0, dtype="bool"), [1], keep_dims=False)
    m.op("SCATTER_ND", [[2, 1], [0, m.count(0, 2)]], m.x(2, 5), [4, 3, 5], like=1)
    m.op("ADD", m.x(4), m.op("RANGE", 1.0, 2.9, 0.5))
    m.op("ADD", m.op("CAST", m.op("RANK", m.x(2, 2), dtype="int32"), dtype="float32"), m.x(2))
    m.op("GATHER", m.x(2, 5, 3), [[4, 0, 1], [2, 2, 3]], axis=1, batch_dims=1)
    m.op("GATHER", m.x(2, 3, 5, 2), [[4, 0, 1], [2, 2, 3]], axis=2, batch_dims=m.pick(1, -1))
    m.op("STRIDED_SLICE", m.x(2, 3, 4, 5), [0, 0, 1], [0, 0, 4], [1, 1, 2], ellipsis_mask=1, new_axis_mask=2)


@case("float32")
def logic_and_plain_integers(m):
    a, b = (m.op("LESS", m.x(40), 0.0, dtype="bool") for _ in range(2))
    both = m.op("LOGICAL_AND", m.op("LOGICAL_OR", a, b), m.op("LOGICAL_NOT", a))
    m.op("SELECT_V2", both, m.x(3, 40), m.x(1), like=1)
    m.op("REDUCE_ALL", m.op("RESHAPE", a, [20, 2]), [1], keep_dims=True)
    whole = m.op("CAST", m.op("MUL", m.x(40), 100.0), dtype="int32")
    for kind in ("ADD", "DIV", "MAXIMUM", "MUL", "SUB"):
        m.op(kind, whole, m.pick(7, -3))


@case("int8")
def quantized_division(m):
    zero_point = m.count(-20, 20)
    divisor = m.constant(np.setdiff1d(np.arange(-128, 128), zero_point).astype(np.int8), (0.03, zero_point))
    x, activation = m.x(200, 1, quant=m.quant(100, 200)), m.pick(NONE, RELU)
    m.op("DIV", x, divisor, shape=(200, 255), quant=m.quant(20, 50), fused_activation_function=activation)


@case("int8")
def rsqrt(m):
    unary(m, "RSQRT", m.quant(1, 10), m.x(2000, quant=(m.quant()[0], -128)))


@case(ALL)
def prelu(m):
    m.op("PRELU", m.x(1, 9, 9, 8), m.weights(1, 1, 8), shape=(1, 9, 9, 8), quant=m.quant())


@case("float32 int8")
def add_n(m):
    quant = m.quant() and (m.quant()[0], 0)
    m.op(
        "ADD_N",
        *(m.x(900, quant=quant) for _ in range(m.count(2, 16))),
        shape=(900,),
        quant=quant and (quant[0] * m.rng.uniform(2, 16), m.count(-9, 9)),
    )


@case("int8")
def cumulative_sum(m):
    x, options = m.x(9, 16, 9, quant=(0.03, 0)), {"exclusive": m.pick(False, True), "reverse": m.pick(False, True)}
    m.op("CUMSUM", x, m.count(-3, 2), shape=x.shape, quant=m.quant(5, 100), **options)


@case(litert="float32 int8 uint8 int32")
def top_k(m):
    x = m.x(*m.pick((), (3,), (2, 3)), 40)
    x = x if m.dtype == "int32" else m.op("RELU", x)  # Makes ties.
    m.op("TOPK_V2", x, m.pick(1, 5, 40), results=[m.tensor(None, x.dtype, x.quant), m.tensor(None, "int32")])


@case(litert="float32")
def convolution_3d(m):
    options = {f"stride_{axis}": m.count(1, 3) for axis in "dhw"} | {"padding": m.pick(SAME, VALID)}
    options |= {f"dilation_{axis}_factor": m.count(1, 2) for axis in "dhw"}
    weights, bias = m.weights(*m.rng.integers(1, 4, 5)), m.pick(False, True)
    x, bias = m.x(m.count(1, 2), 6, 5, 7, weights.shape[3]), m.data(weights.shape[4]) if bias else None
    m.op("CONV_3D", x, weights, bias, fused_activation_function=m.pick(*ACTIVATIONS), **options)


@case(litert="float32")
def spectra(m):
    length = 2 ** m.count(1, 9)
    x = m.op("RFFT2D", m.x(3, 1, m.count(1, 2 * length)), [1, length], dtype="complex64")
    x = m.op("SQUEEZE", m.op("RESHAPE", x, [1, 3, -1]), squeeze_dims=[0])
    for kind in ("COMPLEX_ABS", "REAL", "IMAG"):
        m.op(kind, x, dtype="float32")


@case("float32 int8")
def parts_at_computed_positions(m):
    x, starts = m.x(4, 6, 8), m.op("ARG_MAX", m.x(3, 3), 1, shape=(3,), dtype="int32", output_type=2)
    m.op("SLICE", x, starts, [2, 3, 6], shape=(2, 3, 6))
    m.op("DYNAMIC_UPDATE_SLICE", x, m.x(m.count(1, 4), m.count(1, 6), 8, quant=x.quant), starts, shape=x.shape)


@case("float32")
def conversions(m):
    x = m.x(2000)
    for dtype, scale in [
        ("int8", 0.004),
        ("uint8", 0.01),
        ("int16", 2e-5),
        ("int8", 0.01),
        ("int16", 1e-4),
        ("int32", 1e-4),
    ]:
        if (x.dtype, dtype) == ("uint8", "int16"):
            x = m.op("DEQUANTIZE", x, shape=x.shape, dtype="float32")
        zero_point = {"int8": m.count(-20, 20), "uint8": m.count(100, 150)}.get(dtype, 0)
        x = m.op("QUANTIZE", x, shape=x.shape, dtype=dtype, quant=(scale * m.rng.uniform(1, 2), zero_point))


@case(ALL, "uint8")
def softmax(m):
    x = m.x(12, m.pick(1, 2, 10, 100), quant=m.quant(2, 200))
    unary(m, "SOFTMAX", unit(m, 1, -128), x, beta=m.pick(1.0, 0.6))
    if m.dtype == "int8":
        unary(m, "SOFTMAX", (2**-16, -32768), x, dtype="int16", beta=1.0)


@case("float32 int8")
def log_softmax(m):
    x = m.x(40, m.pick(1, 2, 10, 300), quant=m.quant(1, 300))
    unary(m, "LOG_SOFTMAX", (1 / 16, 127) if x.quant else None, x)


@case("float32 int8")
def l2_normalization(m):
    unary(m, "L2_NORMALIZATION", unit(m, 2, 0), m.x(200, m.pick(1, 2, 3, 64)), fused_activation_function=NONE)


def _sliding(m):
    dilations = {"dilation_h_factor": m.count(1, 2), "dilation_w_factor": m.count(1, 3)}
    return m.window() | dilations | {"fused_activation_function": m.pick(*ACTIVATIONS)}


@case(ALL, "uint8")
def convolution(m):
    groups, depth = 1 if m.dtype == "uint8" else m.pick(1, 1, 3), m.count(1, 5)
    weights = m.weights(groups * m.count(1, 4), m.count(1, 4), m.count(1, 3), depth, axis=m.pick(0, None))
    m.conv(m.x(m.count(1, 2), m.count(7, 12), m.count(7, 12), groups * depth), weights, **_sliding(m))


@case(ALL, "uint8")
def depthwise(m):
    channels, multiplier = m.count(1, 5), m.count(1, 3)
    weights = m.weights(1, m.count(1, 4), m.count(1, 3), channels * multiplier, axis=m.pick(3, None))
    x = m.x(m.count(1, 2), m.count(7, 12), m.count(7, 12), channels)
    m.conv(x, weights, "DEPTHWISE_CONV_2D", depth_multiplier=multiplier, **_sliding(m))


@case(ALL)
def transposed_convolution(m):
    x, window = m.x(1, m.count(1, 5), m.count(1, 5), 3), m.window()
    weights, lengths = m.weights(4, m.count(1, 5), m.count(1, 4), 3, axis=0), []
    for length, size, stride in zip(
        x.shape[1:3], weights.shape[1:3], (window["stride_h"], window["stride_w"]), strict=True
    ):
        lengths.append((length - 1) * stride + (1 if window["padding"] == SAME else size) + m.count(0, stride - 1))
    shape, bias = (1, *lengths, 4), [m.bias(4, x, weights)][: m.count(0, 1)]
    options = window | {"fused_activation_function": m.pick(NONE, RELU6), "quant": m.quant()}
    if m.dtype == "int16" and not bias:
        options["quantized_bias_type"] = m.pick(TensorType.INT32, TensorType.INT64)
    m.op("TRANSPOSE_CONV", shape, weights, x, *bias, like=2, shape=shape, **options)


@case(ALL, "uint8")
def dense(m):
    depth, keeps = m.count(1, 40), m.pick(False, True)
    x, weights = m.x(2, 20, depth), m.weights(9, depth, axis=m.pick(0, None))
    bias = m.pick(None, m.bias(9, x, weights), m.bias(9, x, weights, "int32"))
    options = {"keep_num_dims": keeps, "fused_activation_function": m.pick(*ACTIVATIONS), "quant": m.quant(8, 40)}
    m.op("FULLY_CONNECTED", x, weights, bias, shape=(2, 20, 9) if keeps else (40, 9), **options)


@case("float32 int8")
def dense_with_computed_weights(m):
    weights = m.x(5, 7, quant=m.quant() and (0.004, 0))
    m.op("FULLY_CONNECTED", m.x(3, 7), weights, None, shape=(3, 5), quant=m.quant(), keep_num_dims=False)


@case("int16")
def dense_with_many_results(m):
    """Enough to tell a multiplier that was derived in float32 from one in float64."""
    x, weights = m.x(300, 12), m.weights(64, 12)
    m.op("FULLY_CONNECTED", x, weights, m.bias(64, x, weights, "int32"), shape=(300, 64), quant=m.quant(5, 10))


@case(ALL)
def batch_matmul(m):
    adj_x, adj_y, batch = m.pick(False, True), m.pick(False, True), m.pick((), (1, 3), (2, 1))
    shape, quant = (*batch, *((6, 5) if adj_y else (5, 6))), m.quant(1, 2)
    b = m.pick(m.x(*shape, quant=quant), m.constant(m.data(shape), quant))
    a = m.x(2, 3, *((5, 4) if adj_x else (4, 5)))
    m.op("BATCH_MATMUL", a, b, shape=(2, 3, 4, 6), quant=m.quant(10, 40), adj_x=adj_x, adj_y=adj_y)


@case(ALL, "uint8")
def pools(m):
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        size = {"filter_height": m.count(1, 4), "filter_width": m.count(1, 4)}
        m.op(kind, m.x(2, 7, 8, 3), fused_activation_function=m.pick(*ACTIVATIONS), **size, **m.window())


@case(ALL)
def reductions(m):
    for kind in ("MEAN", "SUM", *(("REDUCE_MAX", "REDUCE_MIN") if m.dtype != "int16" else ())):
        x, axes = m.x(2, 7, 6, 15), m.pick([1, 2], [-1], [0, 2], [2, 1, 1])
        m.op(
            kind,
            x,
            axes,
            quant=x.quant if "REDUCE" in kind else m.pick(x.quant, m.quant()),
            keep_dims=m.pick(False, True),
        )


@case("float32 int8")
def arg_reductions(m):
    for kind in ("ARG_MAX", "ARG_MIN"):
        m.op(kind, m.x(3, 40, 5), m.count(-3, 2), dtype="int32", output_type=2)


@case("float32 int8", "uint8")
def resizing(m):
    for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        options = m.pick({"align_corners": False}, {"align_corners": True}, {"half_pixel_centers": True})
        m.op(kind, m.x(1, 4, m.count(1, 6), 3), [m.pick(8, 7, 3, 1), m.count(1, 20)], **options)


@case("float32 int8", "uint8")
def rearranging(m):
    x = m.x(2, 4, 6, 8)
    m.op("TRANSPOSE", x, m.rng.permutation(4).tolist())
    m.op("SQUEEZE", m.op("EXPAND_DIMS", m.op("RESHAPE", x, [-1, 1, 8]), m.count(-4, 3)), squeeze_dims=[])
    m.op("DEPTH_TO_SPACE", x, block_size=2)
    m.op("SPACE_TO_DEPTH", x, block_size=2)
    m.op("PAD", x, m.rng.integers(0, 3, (4, 2)).tolist())
    m.op("PADV2", x, m.rng.integers(0, 3, (4, 2)).tolist(), m.constant(m.data(1), x.quant))
    m.op("MIRROR_PAD", x, [[0, 1], [3, 0], [2, 2], [0, 0]], mode=m.count(0, 1))
    m.op("CONCATENATION", x, m.x(*x.shape, quant=None if m.dtype == "uint8" else x.quant), axis=m.count(-4, 3))
    m.op("PACK", x, m.x(*x.shape, quant=x.quant), values_count=2, axis=m.count(0, 4))
    m.op("BROADCAST_TO", m.x(3, 1), [2, 3, 4])


@case("float32", "int8")
def space_to_batch(m):
    x = m.op("SPACE_TO_BATCH_ND", m.x(2, 4, 6, 8), [3, 2], [[1, 1], [0, 2]])
    m.op("BATCH_TO_SPACE_ND", x, [2, 3], [[1, 0], [2, 1]])


@case("float32 int8")
def picking(m):
    x = m.x(2, 4, 6, 8)
    m.op("SLICE", x, [0, 1, 2, 3], [1, -1, 3, -1])
    masks = {"begin_mask": m.count(0, 15), "end_mask": m.count(0, 15), "shrink_axis_mask": m.pick(0, 1, 2)}
    m.op("STRIDED_SLICE", x, [1, -3, 4, -100], [2, 100, 0, -1], [1, 1, -2, 3], **masks)
    m.op("SPLIT", m.count(1, 3), x, like=1, results=2, num_splits=2)
    m.op("SPLIT_V", x, [1, -1, 2], -2, results=3, num_splits=3)
    m.op("UNPACK", x, results=4, num=4, axis=1)
    m.op("REVERSE_V2", x, [m.count(0, 3)])
    m.op("GATHER", x, m.pick(1, [[3, 0], [1, 1]]), axis=m.count(1, 3))
    m.op("GATHER", x, m.op("ARG_MAX", m.x(5, 4), 1, dtype="int32", output_type=2), axis=2)
    m.op("GATHER_ND", x, m.op("ARG_MAX", m.x(5, 3, 2), 2, dtype="int32", output_type=2))
    m.op("DYNAMIC_UPDATE_SLICE", x, m.x(1, 2, 6, 3, quant=x.quant), [1, m.count(-1, 5), 0, 4])
    m.op("ADD", x, m.op("FILL", [6, 8], m.constant(m.data(()), m.quant()), like=1), fused_activation_function=NONE)


@case("float32")
def embeddings(m):
    rows = m.op("ARG_MAX", m.x(5, 9), 1, shape=(5,), dtype="int32", output_type=2)
    for dtype in ("float32", "int8"):
        m.op("EMBEDDING_LOOKUP", rows, m.weights(9, 4, dtype=dtype), shape=(5, 4), dtype="float32")


@case(ALL)
def lstm(m):
    x = m.x(m.count(1, 3), m.count(1, 6), m.count(1, 9))
    options = {"time_major": m.pick(False, True), "cell_clip": m.pick(0.0, 0.7, 10.0)}
    m.lstm(x, m.count(1, 12), cell_power=m.count(-15, -9), **options)


@case(litert="float32")
def recurrent_layers_that_tflm_lacks(m):
    clips = {"cell_clip": 0.8, "proj_clip": 0.5}
    m.lstm(m.x(2, 4, 3), 5, peepholes=True, outputs=4, fused_activation_function=RELU6, **clips)
    m.lstm(m.x(2, 4, 3), 5, peepholes=True, without=(1, 5, 9, 12))
    m.lstm(m.x(2, 3), 5)
    for kind, x in [("RNN", m.x(2, 3)), ("UNIDIRECTIONAL_SEQUENCE_RNN", m.x(2, 4, 3))]:
        operands = m.weights(5, 3), m.weights(5, 5), m.data(5), m.tensor((2, 5), variable=True)
        m.op(kind, x, *operands, fused_activation_function=m.count(0, 4))


@case("float32 int8")
def svdf(m):
    x, rank, units, memory = m.x(m.count(1, 2), 7), m.count(1, 3), m.count(1, 6), m.count(1, 4)
    dtype = m.pick("int8", "int16") if x.quant else x.dtype
    quant = {"int8": (0.1, m.count(-30, 30)), "int16": (4e-4, 0)}.get(dtype)
    state = m.tensor((x.shape[0], memory * rank * units), dtype, quant, variable=True)
    by_time = m.weights(rank * units, memory, dtype=dtype)
    if dtype == "int16":
        by_time = m.constant(m.data(by_time.shape, dtype) // 8, (1e-4, 0))
    operands = x, m.weights(rank * units, 7), by_time, m.bias(units, state, by_time, "int32"), state
    options = {"rank": rank, "fused_activation_function": RELU, "quant": x.quant and (m.quant()[0], -128)}
    m.op("SVDF", *operands, shape=(x.shape[0], units), **options)


@case("float32", "int8")
def dilation_by_space_to_batch(m):
    block, kind = (m.count(1, 3), m.count(2, 3)), m.pick("CONV_2D", "DEPTHWISE_CONV_2D")
    pads = [[before := m.count(0, 3), -(length + before) % size] for length, size in zip((11, 10), block, strict=True)]
    x = m.op("SPACE_TO_BATCH_ND", m.x(m.count(1, 2), 11, 10, 3), block, pads)
    weights = m.weights(4, 2, 3, 3, axis=0) if kind == "CONV_2D" else m.weights(1, 2, 3, 3, axis=3)
    options = {"depth_multiplier": 1} if kind != "CONV_2D" else {}
    x = m.conv(x, weights, kind, padding=m.pick(VALID, VALID, SAME), **options)
    m.op("BATCH_TO_SPACE_ND", x, block, [[m.count(0, 2), m.count(0, 2)], [0, m.count(0, 1)]])
