"""A graph as a TFLite file. The result of a layer that TFLM does not have becomes one more input."""

import math

import numpy as np

from tests.tflite_writer import NONE, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Model
from tinycc.compiler.fixed_point import NO_CLAMP, dequantize
from tinycc.compiler.operators import Window
from tinycc.compiler.operators.integer_rules import integer_rule
from tinycc.compiler.types import DType
from tinycc.frontends.lowering.windows import same_pads

ACTIVATIONS = {NO_CLAMP: NONE, (0.0, math.inf): RELU, (0.0, 6.0): RELU6, (-1.0, 1.0): RELU_N1_TO_1}
EVERY_TYPE = ("float32", "int8", "int16")
FUNCTIONS = {
    **dict.fromkeys(("add", "sub", "mul", "abs", "leaky_relu", "logistic", "tanh", "squared_difference"), EVERY_TYPE),
    **dict.fromkeys(("minimum", "maximum", "rsqrt"), EVERY_TYPE),
    **dict.fromkeys(("div", "hard_swish", "elu", "less", "greater_equal", "equal"), EVERY_TYPE[:2]),
    **dict.fromkeys(("neg", "square", "sqrt", "exp", "log", "sin", "cos", "floor", "ceil", "round"), EVERY_TYPE[:1]),
}


class Translation(Model):
    """A method named after an operator's mnemonic returns its result, or None."""

    def __init__(self, graph):
        super().__init__()
        self.written = {}
        for node in graph.nodes:
            types = [x.type for x in (node.inputs[0], node.output)]
            if all(type.rank <= 4 and not _is_unusual(type) for type in types) and not node.inputs[0].is_constant:
                write = getattr(self, node.op.mnemonic, lambda node, op: None)
                if result := write(node, node.op):
                    self.written[node.output] = result
        self.outputs = list(dict.fromkeys([*self._unread, *filter(None, map(self.written.get, graph.outputs))]))

    def _tensor(self, value):
        type = value.type
        quant = type.quant and (type.scale, type.zero_point)
        if value not in self.written:
            constant = value.is_constant
            tensor = self.constant(value.array, quant) if constant else self.input(type.shape, str(type.dtype), quant)
            self.written[value] = tensor
        return self.written[value]

    def _write(self, node, kind, *operands, **options):
        type = node.output.type
        operands = [self._tensor(x) if any(x is value for value in node.inputs) else x for x in operands]
        quant = type.quant and (type.scale, type.zero_point)
        return self.op(kind, *operands, shape=type.shape, dtype=str(type.dtype), quant=quant, **options)

    def _weighted(self, node, kind, x, order, **options):
        source, weights, bias = node.inputs
        if source.type.quant:
            scales = np.float32(weights.type.quant.scales)
            matrix = self.constant(weights.array.transpose(order), (scales, 0, order.index(0)))
            wide = bias.array.astype(np.int64 if source.type.dtype == DType.INT16 else np.int32)
            offsets = self.constant(wide, (scales * np.float32(source.type.scale), 0))
        else:
            matrix, offsets = dequantize(weights.array, weights.type).transpose(order), bias.array
        return self._write(
            node, kind, x, matrix, offsets, fused_activation_function=ACTIVATIONS[node.op.clamp], **options
        )

    def conv(self, node, op):
        x, weights, _ = node.inputs
        if not _has_usual_weights(node):
            return None
        options, pads = _sliding(op.window, x.type.shape), ((0, 0), *op.window.pads, (0, 0))
        options |= {"dilation_h_factor": op.window.dilations[0], "dilation_w_factor": op.window.dilations[1]}
        if options["padding"] is None:
            given, options["padding"] = self._tensor(x), VALID
            x = self.op("PAD", given, pads, shape=tuple(np.add(given.shape, np.sum(pads, axis=1)).tolist()))
        if weights.type.shape[3] > 1:
            return self._weighted(node, "CONV_2D", x, (0, 1, 2, 3), **options)
        multiplier = weights.type.shape[0] // node.inputs[0].type.shape[3]
        return self._weighted(node, "DEPTHWISE_CONV_2D", x, (3, 1, 2, 0), depth_multiplier=multiplier, **options)

    def dense(self, node, op):
        usual = _has_usual_weights(node)
        return usual and self._weighted(node, "FULLY_CONNECTED", node.inputs[0], (0, 1), keep_num_dims=True)

    def matmul(self, node, op):
        return not _is_unusual(node.inputs[1].type) and self._write(node, "BATCH_MATMUL", *node.inputs, adj_x=False)

    def elementwise(self, node, op):
        x, y = node.inputs[0].type, node.output.type
        if op.function == "convert":
            if op.clamp == NO_CLAMP and (x.quant or y.quant):
                return self._write(node, "QUANTIZE" if y.quant else "DEQUANTIZE", *node.inputs)
            return ACTIVATIONS.get(op.clamp) == RELU and self._write(node, "RELU", *node.inputs)
        if x.dtype not in FUNCTIONS.get(op.function, ()) or (x.quant and not integer_rule(op.function, node.signature)):
            return None
        options = {"alpha": op.alpha} if op.function == "leaky_relu" else {}
        if op.function in ("add", "sub", "mul", "div"):
            options["fused_activation_function"] = ACTIVATIONS[op.clamp]
        return self._write(node, op.function.upper(), *node.inputs, **options)

    def pool(self, node, op):
        options = _sliding(op.window, node.inputs[0].type.shape)
        if options["padding"] is None:
            return None
        options |= dict(zip(("filter_height", "filter_width"), op.window.size, strict=True))
        kind, activation = f"{op.kind.upper()}_POOL_2D", ACTIVATIONS[op.clamp]
        return self._write(node, kind, *node.inputs, fused_activation_function=activation, **options)

    def reduce(self, node, op):
        kind = op.kind.upper() if op.kind in ("mean", "sum") else f"REDUCE_{op.kind.upper()}"
        return op.kind != "prod" and self._write(node, kind, *node.inputs, op.axes, keep_dims=True)

    def softmax(self, node, op):
        if op.log:
            return self._write(node, "LOG_SOFTMAX", *node.inputs)
        return self._write(node, "SOFTMAX", *node.inputs, beta=op.beta)

    def resize(self, node, op):
        kind = "RESIZE_BILINEAR" if op.kind == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
        sampling = {"align_corners": op.align_corners, "half_pixel_centers": op.half_pixel_centers}
        return self._write(node, kind, *node.inputs, op.size, **sampling)

    def reshape(self, node, op):
        return self._write(node, "RESHAPE", *node.inputs, np.int32(op.shape))

    def transpose(self, node, op):
        return self._write(node, "TRANSPOSE", *node.inputs, np.int32(op.permutation))

    def slice(self, node, op):
        ends = np.int32(op.starts) + np.int32(op.shape) * np.int32(op.steps)
        to_the_start = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
        return self._write(node, "STRIDED_SLICE", *node.inputs, op.starts, ends, op.steps, end_mask=to_the_start)

    def concat(self, node, op):
        return self._write(node, "CONCATENATION", *node.inputs, axis=op.axis)

    def pad(self, node, op):
        if op.mode in ("reflect", "symmetric"):
            return self._write(node, "MIRROR_PAD", *node.inputs, op.pads, mode=int(op.mode == "symmetric"))
        x = self._tensor(node.inputs[0])
        fill = self.constant(np.array([op.fill], x.dtype), x.quant)
        return self._write(node, "PADV2", x, op.pads, fill) if op.mode == "constant" else None

    def gather(self, node, op):
        x, indices = node.inputs
        if not indices.is_constant:
            return None
        return self._write(node, "GATHER", x, np.asarray(indices.array % x.type.shape[op.axis], np.int32), axis=op.axis)


def _is_unusual(type):
    return type.dtype not in (*EVERY_TYPE, "bool") or (type.dtype == DType.INT16 and type.zero_point)


def _has_usual_weights(node):
    x, weights, _ = (value.type for value in node.inputs)
    return not x.quant or (x.dtype == node.output.type.dtype and not any(weights.quant.zero_points))


def _sliding(window, shape):
    """The padding is None if it is neither SAME nor VALID."""
    same = tuple(same_pads(shape[1 + axis], window.extent(axis), window.strides[axis]) for axis in (0, 1))
    padding = {same: SAME, Window().pads: VALID}.get(window.pads)
    return {"padding": padding, "stride_h": window.strides[0], "stride_w": window.strides[1]}
