"""Random operands, and the layers that several tests are made of."""

import numpy as np

from tests.tflite_writer import NONE, RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, Model

ACTIVATIONS = NONE, RELU, RELU6, RELU_N1_TO_1


class RandomModel(Model):
    """A model whose activations are all of one element type, with random scales."""

    def __init__(self, dtype="float32", seed=0):
        super().__init__()
        self.dtype, self.rng = dtype, np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def count(self, least, greatest):
        return int(self.rng.integers(least, greatest + 1))

    def quant(self, least=2.0, greatest=20.0):
        """For a range whose width is between those."""
        if self.dtype not in ("int8", "uint8", "int16"):
            return None
        width, limits = np.exp(self.rng.uniform(np.log(least), np.log(greatest))), np.iinfo(self.dtype)
        zero_point = 0 if self.dtype == "int16" else self.count(limits.min, limits.max)
        return float(np.float32(width / 2**limits.bits)), zero_point

    def x(self, *shape, quant=None):
        return self.input(shape, self.dtype, quant or self.quant())

    def data(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype.startswith("float"):
            return self.rng.standard_normal(shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def weights(self, *shape, axis=None, dtype=None):
        """Scaled along `axis`, or as a whole."""
        dtype = dtype or {"int16": "int8"}.get(self.dtype, self.dtype)
        if dtype.startswith("float"):
            return self.constant(self.data(shape, dtype) / 4)
        scales = self.rng.uniform(0.5, 2, () if axis is None or dtype == "uint8" else shape[axis]) / 400
        zero_point = self.count(100, 156) if dtype == "uint8" else 0
        return self.constant(self.data(shape, dtype), (np.float32(scales), zero_point, axis or 0))

    def bias(self, count, x, weights, dtype=None):
        if x.dtype == "float32":
            return self.constant(self.data(count, "float32"))
        dtype = dtype or ("int64" if x.dtype == "int16" else "int32")
        return self.constant(self.rng.integers(-3000, 3000, count, dtype), (x.quant[0] * weights.quant[0], 0))

    def window(self):
        return {"padding": self.pick(SAME, VALID), "stride_h": self.count(1, 3), "stride_w": self.count(1, 3)}

    def conv(self, x, weights, kind="CONV_2D", **options):
        bias = self.bias(weights.shape[3 if kind == "DEPTHWISE_CONV_2D" else 0], x, weights)
        options = {"padding": VALID, "stride_h": 1, "stride_w": 1, "quant": self.quant(8, 40)} | options
        return self.op(kind, x, weights, bias, **options)

    def dense(self, x, weights, **options):
        options = {"fused_activation_function": NONE, "quant": self.quant(8, 40)} | options
        return self.op("FULLY_CONNECTED", x, weights, self.bias(weights.shape[0], x, weights), **options)

    def lstm(self, x, units, *, weights=None, without=(), peepholes=False, outputs=None, cell_power=-11, **options):
        """Operands whose positions are in `without` are left out. With `outputs`, there is a projection."""
        is_float, batch = x.dtype == "float32", x.shape[int(options.get("time_major", 0))]
        quant, width = self.quant(2, 3), outputs or units
        kernels = [self.weights(units, depth, dtype=weights) for depth in [x.shape[-1]] * 4 + [width] * 4]
        operands = [x, *kernels, *(self.weights(units, dtype=weights) if peepholes else None for _ in range(3))]
        operands += [self.bias(units, x, kernel) for kernel in kernels[:4]]
        operands += [self.weights(width, units, dtype=weights), self.data(width)] if outputs else [None] * 2
        operands.append(self.tensor((batch, width), x.dtype, quant, variable=True))
        cell = ("float32", None) if is_float else ("int16", (2.0**cell_power, 0))
        operands += [self.tensor((batch, units), *cell, variable=True), *[None] * 4]
        operands = [None if index in without else operand for index, operand in enumerate(operands)]
        kind = "UNIDIRECTIONAL_SEQUENCE_LSTM" if len(x.shape) == 3 else "LSTM"
        options = {"fused_activation_function": TANH} | options
        return self.op(kind, *operands, shape=(*x.shape[:-1], width), quant=quant, **options)


def nodes(graph, operator):
    return [node for node in graph.nodes if isinstance(node.op, operator)]


def counted_loop(model, operands, steps, step):
    """WHILE over a counter and `operands`. `step(body, counter, following, *operands)` gives their next values."""
    operands = [model.constant(0), *operands]
    condition, body = model.subgraph(), model.subgraph()
    counter, *_ = (condition.input(x.shape, x.dtype, x.quant) for x in operands)
    condition.op("LESS", counter, steps, shape=(), dtype="bool")
    counter, *rest = (body.input(x.shape, x.dtype, x.quant) for x in operands)
    following = body.op("ADD", counter, 1, shape=(), fused_activation_function=NONE)
    body.outputs = [following, *step(body, counter, following, *rest)]
    results = [model.tensor(x.shape, x.dtype, x.quant) for x in operands]
    model.op("WHILE", *operands, results=results, cond_subgraph_index=condition.index, body_subgraph_index=body.index)
    return results[1:]


def keras_rnn(model, steps=5, write="slices", backwards=False):
    """A recurrent layer as the converter writes Keras 3's."""

    def step(body, counter, following, outputs, state, sequence):
        position = body.op("SUB", steps - 1, counter, shape=()) if backwards else counter
        x = body.op("GATHER", sequence, position, shape=(1, 3))
        new = body.op("FULLY_CONNECTED", x, model.data((4, 3)), None, shape=(1, 4), keep_num_dims=False)
        state = body.op("TANH", body.op("ADD", new, state, shape=(1, 4)), shape=(1, 4))
        piece = body.op("RESHAPE", state, [1, 1, 4], shape=(1, 1, 4))

        def index(first, rest):
            return body.op("CONCATENATION", body.op("RESHAPE", first, [1], shape=(1,)), rest, shape=(3,), axis=0)

        if write == "update":
            outputs = body.op("DYNAMIC_UPDATE_SLICE", outputs, piece, index(counter, [0, 0]), shape=outputs.shape)
        else:
            before = body.op("SLICE", outputs, [0, 0, 0], index(counter, [-1, -1]), shape=(None, None, None))
            after = body.op("SLICE", outputs, index(following, [0, 0]), [-1, -1, -1], shape=(None, 1, 4))
            outputs = body.op("CONCATENATION", before, piece, after, shape=outputs.shape, axis=0)
        return outputs, state, sequence

    zeros = [model.constant(np.zeros(shape, np.float32)) for shape in [(steps, 1, 4), (1, 4)]]
    model.outputs = counted_loop(model, [*zeros, model.x(steps, 1, 3)], steps, step)[:2]


def variable(subgraph):
    return subgraph.op("VAR_HANDLE", shape=(), dtype="resource", container="", shared_name="rows")


def streaming_convolution(model):
    """A resource variable that holds the last rows of the input, as in streaming wake-word models."""
    x, start = model.x(1, 2, 1, 4), model.subgraph()
    start.op("ASSIGN_VARIABLE", variable(start), start.constant(model.data((1, 3, 1, 4)), x.quant), results=[])
    model.op("CALL_ONCE", results=[], init_subgraph_index=start.index)
    handle = variable(model)
    past = model.op("READ_VARIABLE", handle, shape=(1, 3, 1, 4), dtype=x.dtype, quant=x.quant)
    rows = model.op("CONCATENATION", past, x, shape=(1, 5, 1, 4), axis=1)
    model.op(
        "ASSIGN_VARIABLE", handle, model.op("SLICE", rows, [0, 2, 0, 0], [1, 3, 1, 4], shape=past.shape), results=[]
    )
    model.conv(rows, model.weights(3, 5, 1, 4, axis=0), shape=(1, 1, 1, 3))


def causal_dilated_convolution(model):
    """Conv1D with a dilation of 2 and a dynamic batch."""
    x = model.op("PAD", model.x(None, 9, 4), [[0, 0], [2, 0], [0, 0]], shape=(None, 11, 4))
    x = model.op("SPACE_TO_BATCH_ND", x, [2], [[0, 1]], shape=(None, 6, 4))
    x = model.op("EXPAND_DIMS", x, -3, shape=(None, 1, 6, 4))
    x = model.conv(x, model.weights(5, 1, 2, 4, axis=0), shape=(None, 1, 5, 5))
    x = model.op(
        "BATCH_TO_SPACE_ND", model.op("RESHAPE", x, [-1, 5, 5], shape=(None, 5, 5)), [2], [[0, 1]], shape=(None, 9, 5)
    )
    return flatten_dynamic_batch(model, x, 45)


def flatten_dynamic_batch(model, x, length):
    shape = model.op("SHAPE", x, shape=(len(x.shape),), dtype="int32", out_type=2)
    batch = model.op("STRIDED_SLICE", shape, [0], [1], [1], shape=(), shrink_axis_mask=1)
    return model.op("RESHAPE", x, model.op("PACK", batch, length, shape=(2,), values_count=2), shape=(None, length))
