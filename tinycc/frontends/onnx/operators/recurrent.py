"""Lowers ONNX's RNN, GRU and LSTM to loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import helper

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, Quantization
from tinycc.frontends.lowering import recurrent, shapes
from tinycc.frontends.lowering.recurrent import Activation, Cell, LstmCell
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand
from tinycc.frontends.onnx.operators import elementwise
from tinycc.frontends.onnx.operators.quantization import dequantized_constant

ACTIVATION_PARAMETERS = {
    "Sigmoid": (),
    "Tanh": (),
    "Relu": (),
    "Softsign": (),
    "Softplus": (),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}
LSTM_GATES = [0, 2, 3, 1]
"""Where ONNX keeps the input, forget, candidate and output gates."""
LSTM_PEEPHOLES = [0, 2, 1]
LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")

# Positions among the inputs.
BIASES, LENGTHS, INITIAL_STATES, PEEPHOLES = 3, 4, (5, 6), 7
KERNEL_SCALES, RECURRENT_SCALES = 8, 10


class Direction(NamedTuple):
    """The weights and activations of one pass over the sequence."""

    kernel: Array
    recurrent: Array
    bias: Array
    recurrent_bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]


MakeCells = Callable[[Layer, list[Direction]], Sequence[Cell]]


def _activations(layer: Layer, defaults: Sequence[str]) -> list[Activation]:
    parameters = {name: layer.reals(f"activation_{name}", []) for name in ("alpha", "beta")}

    def activation(name: str) -> Activation:
        kind = {known.lower(): known for known in ACTIVATION_PARAMETERS}.get(name.lower(), "")
        require(kind, f"the activation {name!r} is not supported")
        given = {key: parameters[key].pop(0) for key in ACTIVATION_PARAMETERS[kind] if parameters[key]}

        def apply(builder: Builder, x: Value) -> Value:
            attributes = {key: helper.make_attribute(key, value) for key, value in given.items()}
            step = Layer(replace(layer.scope, builder=builder), [Operand(x)], attributes)
            return elementwise.LOWERINGS[kind](step)

        return apply

    return list(map(activation, layer.texts("activations", defaults)))


def _directions(layer: Layer, count: int, defaults: Sequence[str]) -> list[Direction]:
    kernels, recurrents = layer.array(1), layer.array(2)
    require(len(kernels) == len(recurrents) == count, f"it needs weights for {count} directions")
    layer.only("hidden_size", recurrents.shape[2])
    biases = layer.array(BIASES) if layer.has(BIASES) else np.zeros((count, 2 * recurrents.shape[1]), np.float32)
    activations, each = _activations(layer, [*defaults] * count), len(defaults)
    directions = []
    for index in range(count):
        bias, recurrent_bias = np.split(biases[index], 2)
        peepholes = layer.array(PEEPHOLES)[index] if layer.has(PEEPHOLES) else None
        own = activations[index * each : (index + 1) * each]
        directions.append(Direction(kernels[index], recurrents[index], bias, recurrent_bias, peepholes, own))
    return directions


def _recurrence(layer: Layer, make_cells: MakeCells, activations: Sequence[str]) -> list[Value]:
    """Every step's output, and then each final state."""
    layer.discard("output_sequence")  # Before opset 7 it says whether the first output is wanted.
    builder, time_axis = layer.builder, int(layer.flag("layout"))
    direction = layer.choice("direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    cells = make_cells(layer, _directions(layer, len(reversals), activations))
    sequence = shapes.move_axis(builder, layer.input(), time_axis, 0)
    is_whole = not layer.has(LENGTHS) or np.all(layer.array(LENGTHS) == sequence.type.shape[0])
    require(is_whole, "sequences of different lengths are not supported")
    runs = []
    for index, (cell, reverse) in enumerate(zip(cells, reversals, strict=True)):
        given = map(layer.optional, INITIAL_STATES[: len(cell.state_sizes)])
        initial = [state and shapes.index_axis(builder, state, time_axis, index) for state in given]
        outputs, finals = recurrent.run(builder, cell, sequence, initial, reverse)
        runs.append([shapes.move_axis(builder, outputs, 0, time_axis), *finals])
    sequences, *states = zip(*runs, strict=True)
    stacked = shapes.stack(builder, sequences, time_axis + 1)
    return [stacked, *(shapes.stack(builder, state, time_axis) for state in states)]


def _simple_cells(layer: Layer, directions: list[Direction]) -> list[Cell]:
    return [
        recurrent.SimpleCell(kernel, weights, bias + recurrent_bias, activation)
        for kernel, weights, bias, recurrent_bias, _, (activation,) in directions
    ]


def _gru_cells(layer: Layer, directions: list[Direction]) -> list[Cell]:
    reset_after = layer.flag("linear_before_reset")
    return [
        recurrent.GruCell(kernel, weights, bias, activation, gate_activation, reset_after, recurrent_bias)
        for kernel, weights, bias, recurrent_bias, _, (gate_activation, activation) in directions
    ]


def _lstm_cells(layer: Layer, directions: list[Direction]) -> list[LstmCell]:
    layer.only("input_forget", 0)
    return list(map(_lstm_cell, directions))


def _lstm_cell(direction: Direction) -> LstmCell:
    kernel, weights = _in_gate_order(direction.kernel), _in_gate_order(direction.recurrent)
    bias = _in_gate_order(direction.bias + direction.recurrent_bias)
    gate_activation, activation, cell_activation = direction.activations
    peepholes = None if direction.peepholes is None else direction.peepholes.reshape(3, -1)[LSTM_PEEPHOLES]
    return LstmCell(kernel, weights, bias, activation, gate_activation, cell_activation, peepholes)


def _in_gate_order(rows: Array) -> Array:
    return rows.reshape(4, -1)[LSTM_GATES].reshape(rows.shape)


def _hybrid_lstm(layer: Layer) -> Sequence[Value]:
    """Its weights stay bytes, but it computes in float, where onnxruntime also rounds the input and the state."""
    weights = [Value.constant(layer.array(index).swapaxes(1, 2)) for index in (1, 2)]
    return _recurrence(
        layer.with_inputs(layer.operand(0), *weights, *layer.inputs[BIASES:]), _hybrid_cells, LSTM_ACTIVATIONS
    )


def _hybrid_cells(layer: Layer, directions: list[Direction]) -> list[LstmCell]:
    def scaled(data: Array, scale_index: int, direction: int) -> Value:
        given = (layer.array(index)[direction] for index in (scale_index, scale_index + 1))
        scales, zero_points = (tuple(_in_gate_order(np.broadcast_to(part, len(data)))) for part in given)
        weights = dequantized_constant(_in_gate_order(data), Quantization(scales, zero_points, axis=0))
        return weights.stored or weights.value

    return [
        replace(
            cell,
            kernel=scaled(own.kernel, KERNEL_SCALES, index),
            recurrent=scaled(own.recurrent, RECURRENT_SCALES, index),
        )
        for index, (cell, own) in enumerate(zip(_lstm_cells(layer, directions), directions, strict=True))
    ]


LOWERINGS: dict[str, Lowering] = {
    "GRU": lambda layer: _recurrence(layer, _gru_cells, ("Sigmoid", "Tanh")),
    "LSTM": lambda layer: _recurrence(layer, _lstm_cells, LSTM_ACTIVATIONS),
    "RNN": lambda layer: _recurrence(layer, _simple_cells, ("Tanh",)),
    "com.microsoft.DynamicQuantizeLSTM": _hybrid_lstm,
}
