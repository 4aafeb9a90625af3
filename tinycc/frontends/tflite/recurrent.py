"""Fused recurrent operators. They keep their states from one run to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tflite

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp, dequantize
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, Elementwise
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization, Shape
from tinycc.frontends.lowering import linear, recurrent, shapes
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.contraction import bias_of, weights_of
from tinycc.frontends.tflite.layer import Layer, Lowering

# Where an LSTM's operands are. Gates are in the order input, forget, candidate, output.
KERNELS, RECURRENT_KERNELS, PEEPHOLES, BIASES = range(1, 5), range(5, 9), range(9, 12), range(12, 16)
PROJECTION, PROJECTION_BIAS, LSTM_STATES, LAYER_NORMS = 16, 17, (18, 19), range(20, 24)
GATE_SUM, GATE = Quantization.per_tensor(2**-12), Quantization.per_tensor(2**-15)
STATE = 4
"""The operand that holds the state of an RNN or an SVDF."""


def read_state(layer: Layer, index: int, shape: Shape) -> Value:
    tensor = layer.tensor(index)
    require(tensor.is_variable, f"its state {tensor.name!r} must be a variable")
    return layer.variables.read(tensor, tensor.name, stored_type(tensor).with_shape(shape))


def activation_of(layer: Layer) -> recurrent.Activation:
    if layer.option("fused_activation_function") == tflite.ActivationFunctionType.TANH:
        return recurrent.TANH
    return recurrent.unary("convert", clamp=layer.clamp())


def _scan(layer: Layer, cell: recurrent.Cell, state_operands: Sequence[int]) -> Value:
    """A single step takes [batch, inputs]; a sequence has its time before or after the batch."""
    x, builder = layer.input(), layer.builder
    is_sequence = "SEQUENCE" in layer.operator.kind
    time_axis = int(is_sequence and not layer.option("time_major"))
    require(x.type.rank == 2 + is_sequence, f"its input must have {2 + is_sequence} dimensions")
    sequence = shapes.move_axis(builder, x, time_axis, 0) if is_sequence else shapes.expand_dims(builder, x, 0)
    sizes = zip(state_operands, cell.state_sizes, strict=True)
    states = [read_state(layer, index, (sequence.type.shape[1], size)) for index, size in sizes]
    if sequence.type.shape[0] == 1:
        output, finals = cell.step(builder, shapes.squeeze(builder, sequence, [0]), states)
        outputs = shapes.expand_dims(builder, output, 0)
    else:
        outputs, finals = recurrent.run(builder, cell, sequence, states)
    for index, final in zip(state_operands, finals, strict=True):
        layer.variables.assign(layer.tensor(index), final)
    return shapes.move_axis(builder, outputs, 0, time_axis) if is_sequence else shapes.squeeze(builder, outputs, [0])


@dataclass(frozen=True)
class IntegerLstmCell:
    """TFLM's LSTM: each gate is two dense layers into int16, and everything after them is int16."""

    kernels: list[Value]
    recurrent_kernels: list[Value]
    biases: list[Value]
    cell_clip: float

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return self.kernels[0].type.shape[:1] * 2

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        output, cell = states
        require(cell.type.dtype == DType.INT16 and cell.type.quant, "its cell state must be quantized int16")

        def int16(function: str, quant: Quantization | None, *operands: Value, clamp: Clamp = NO_CLAMP) -> Value:
            return builder.apply(Elementwise(function, clamp=clamp), *operands, dtype=DType.INT16, quant=quant)

        def product(x: Value, weights: Value, bias: Value | None) -> Value:
            bias = linear.bias_or_zeros(x, weights, bias)
            return builder.apply(Dense(), x, weights, bias, dtype=DType.INT16, quant=GATE_SUM)

        def gate(index: int, function: str = "logistic") -> Value:
            new = product(x, self.kernels[index], self.biases[index])
            past = product(output, self.recurrent_kernels[index], None)
            return int16(function, GATE, int16("add", GATE_SUM, new, past))

        quant, scale = cell.type.quant, cell.type.scale
        limit = min(self.cell_clip, 32767 * scale) // scale * scale
        kept, added = int16("mul", quant, gate(1), cell), int16("mul", quant, gate(0), gate(2, "tanh"))
        cell = int16("add", quant, kept, added, clamp=(-limit, limit) if self.cell_clip > 0 else NO_CLAMP)
        factors = gate(3), int16("tanh", GATE, cell)
        output = builder.apply(Elementwise("mul"), *factors, dtype=output.type.dtype, quant=output.type.quant)
        return output, [output, cell]


def _integer_lstm(layer: Layer) -> IntegerLstmCell:
    plain = layer.has(KERNELS[0]) and not any(map(layer.has, (*PEEPHOLES, PROJECTION)))
    require(plain and activation_of(layer) == recurrent.TANH, "only a standard LSTM can be quantized; keep it float")
    kernels, recurrent_kernels = ([weights_of(layer, i, 2) for i in gates] for gates in (KERNELS, RECURRENT_KERNELS))
    biases = [bias_of(layer, index, layer.input(), kernels[0]) for index in BIASES]
    return IntegerLstmCell(kernels, recurrent_kernels, biases, layer.option("cell_clip"))


def _reals(layer: Layer, index: int) -> Array:
    return dequantize(layer.constant(index).array, layer.constant(index).type)


def _real_gates(layer: Layer, operands: range, rank: int) -> list[Array]:
    """With no input gate of its own, an LSTM lets in what it forgets: the logistic of the opposite sum."""
    gates = [_reals(layer, index) for index in operands[1:]]
    gates.insert(0, _reals(layer, operands[0]) if layer.has(KERNELS[0]) else -gates[0])
    require({gate.ndim for gate in gates} == {rank} and len({gate.shape for gate in gates}) == 1, "its gates differ")
    return gates


def _stacked_gates(layer: Layer, operands: range) -> linear.Constant:
    """One matrix for the four gates. Weights that are stored compressed stay so."""
    real = np.concatenate(_real_gates(layer, operands, 2))
    parts = [weights_of(layer, index, 2) for index in operands if layer.has(index)]
    if all(part.type.dtype == DType.FLOAT16 for part in parts):
        return Value.constant(real.astype(np.float16))
    quants = [part.type.quant for part in parts if part.type.dtype == DType.INT8 and part.type.quant]
    if len(quants) < len(operands) or any(quant.axis for quant in quants):
        return real
    rows = len(real) // len(parts)
    scales = np.concatenate([np.broadcast_to(quant.scales, rows) for quant in quants])
    zero_points = np.concatenate([np.broadcast_to(quant.zero_points, rows) for quant in quants])
    stored = np.concatenate([part.array for part in parts])
    return Value.constant(stored, quant=Quantization(tuple(scales), tuple(zero_points), 0))


def _float_lstm(layer: Layer) -> recurrent.LstmCell:
    return recurrent.LstmCell(
        _stacked_gates(layer, KERNELS),
        _stacked_gates(layer, RECURRENT_KERNELS),
        np.concatenate(_real_gates(layer, BIASES, 1)),
        activation_of(layer),
        peepholes=np.stack(_real_gates(layer, PEEPHOLES, 1)) if layer.has(PEEPHOLES[-1]) else None,
        cell_clip=layer.option("cell_clip"),
        projection=weights_of(layer, PROJECTION, 2) if layer.has(PROJECTION) else None,
        projection_bias=_reals(layer, PROJECTION_BIAS) if layer.has(PROJECTION_BIAS) else None,
        projection_clip=layer.option("proj_clip"),
    )


def _lstm(layer: Layer) -> Value:
    require(not any(map(layer.has, LAYER_NORMS)), "its gates are normalized; export the LSTM unfused")
    standard = not layer.option("diagonal_recurrent_tensors") and not layer.option("kernel_type")
    require(standard, "it is a diagonal or basic LSTM; export it unfused")
    is_float = layer.input().type.dtype.is_float
    return _scan(layer, _float_lstm(layer) if is_float else _integer_lstm(layer), LSTM_STATES)


def _rnn(layer: Layer) -> Value:
    require(layer.input().type.dtype.is_float, "it takes only float input")
    kernels = weights_of(layer, 1, 2), weights_of(layer, 2, 2)
    return _scan(layer, recurrent.SimpleCell(*kernels, _reals(layer, 3), activation_of(layer)), [STATE])


LOWERINGS: dict[str, Lowering] = {
    "LSTM": _lstm,
    "RNN": _rnn,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn,
}
