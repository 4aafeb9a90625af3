"""Lowers ONNX's RNN, GRU and LSTM to loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import helper

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.frontends.lowering import recurrent, shapes
from tinycc.frontends.lowering.recurrent import Activation, Cell
from tinycc.frontends.onnx import elementwise
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand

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


class Direction(NamedTuple):
    """The weights and activations of one pass over the sequence."""

    kernel: Array
    recurrent: Array
    bias: Array
    recurrent_bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]


def _activations(layer: Layer, defaults: Sequence[str]) -> list[Activation]:
    parameters = {name: layer.reals(f"activation_{name}", []) for name in ("alpha", "beta")}

    def activation(name: str) -> Activation:
        kind = {known.lower(): known for known in ACTIVATION_PARAMETERS}.get(name.lower(), "")
        require(kind, f"the activation {name!r} is not supported")
        given = {key: parameters[key].pop(0) for key in ACTIVATION_PARAMETERS[kind] if parameters[key]}

        def apply(builder: Builder, x: Value) -> Value:
            attributes = {key: helper.make_attribute(key, value) for key, value in given.items()}
            step = Layer(replace(layer.scope, builder=builder), [Operand(x)], attributes, 1, layer.opset)
            result = elementwise.LOWERINGS[kind](step)
            assert isinstance(result, Value)
            return result

        return apply

    return list(map(activation, layer.texts("activations", defaults)))


def _directions(layer: Layer, count: int, defaults: Sequence[str]) -> list[Direction]:
    kernels, recurrents = layer.array(1), layer.array(2)
    require(len(kernels) == len(recurrents) == count, f"it needs weights for {count} directions")
    layer.only("hidden_size", recurrents.shape[2])
    biases = layer.array(3) if layer.has(3) else np.zeros((count, 2 * recurrents.shape[1]), np.float32)
    activations, each = _activations(layer, [*defaults] * count), len(defaults)
    directions = []
    for index in range(count):
        bias, recurrent_bias = np.split(biases[index], 2)
        peepholes = layer.array(7)[index] if layer.has(7) else None
        own = activations[index * each : (index + 1) * each]
        directions.append(Direction(kernels[index], recurrents[index], bias, recurrent_bias, peepholes, own))
    return directions


def _recurrence(make_cells: Callable[[Layer, list[Direction]], Sequence[Cell]], *activations: str) -> Lowering:
    def lower(layer: Layer) -> list[Value]:
        builder, batch_first = layer.builder, layer.integer("layout", 0)
        layer.discard("output_sequence")
        direction = layer.choice("direction", "forward", "reverse", "bidirectional")
        reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        cells = make_cells(layer, _directions(layer, len(reversals), activations))
        sequence = shapes.move_axis(builder, layer.input(), batch_first, 0)
        is_whole = not layer.has(4) or np.all(layer.array(4) == sequence.type.shape[0])
        require(is_whole, "sequences of different lengths are not supported")
        runs = []
        for index, (cell, reverse) in enumerate(zip(cells, reversals, strict=True)):
            initial = [
                shapes.index_axis(builder, layer.input(state), batch_first, index) if layer.has(state) else None
                for state in range(5, 5 + len(cell.state_sizes))
            ]
            outputs, finals = recurrent.run(builder, cell, sequence, initial, reverse)
            runs.append([shapes.move_axis(builder, outputs, 0, batch_first), *finals])
        sequences, *states = zip(*runs, strict=True)
        stacked = shapes.stack(builder, sequences, 1 + batch_first)
        return [stacked, *(shapes.stack(builder, state, batch_first) for state in states)]

    return lower


def _simple_cells(layer: Layer, directions: list[Direction]) -> list[Cell]:
    return [
        recurrent.SimpleCell(d.kernel, d.recurrent, d.bias + d.recurrent_bias, d.activations[0]) for d in directions
    ]


def _gru_cells(layer: Layer, directions: list[Direction]) -> list[Cell]:
    reset_after = bool(layer.integer("linear_before_reset", 0))
    return [
        recurrent.GruCell(kernel, weights, bias, activation, gate_activation, reset_after, recurrent_bias)
        for kernel, weights, bias, recurrent_bias, _, (gate_activation, activation) in directions
    ]


def _lstm_cells(layer: Layer, directions: list[Direction]) -> list[Cell]:
    layer.only("input_forget", 0)
    return list(map(_lstm_cell, directions))


def _lstm_cell(direction: Direction) -> Cell:
    kernel, weights, bias = (
        part.reshape(4, -1)[LSTM_GATES].reshape(part.shape)
        for part in (direction.kernel, direction.recurrent, direction.bias + direction.recurrent_bias)
    )
    gate_activation, activation, cell_activation = direction.activations
    peepholes = None if direction.peepholes is None else direction.peepholes.reshape(3, -1)[LSTM_PEEPHOLES]
    return recurrent.LstmCell(kernel, weights, bias, activation, gate_activation, cell_activation, peepholes)


LOWERINGS: dict[str, Lowering] = {
    "GRU": _recurrence(_gru_cells, "Sigmoid", "Tanh"),
    "LSTM": _recurrence(_lstm_cells, "Sigmoid", "Tanh", "Tanh"),
    "RNN": _recurrence(_simple_cells, "Tanh"),
}
