"""Recurrent layers. The lowering of a Keras cell is not a tensor but a cell to scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import State, Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.frontends.keras.call import Call
from tinycc.frontends.keras.layers.activations import activate
from tinycc.frontends.keras.model import RECURRENT_LAYERS, as_list, flatten
from tinycc.frontends.lowering import recurrent, shapes

MERGES = {"sum": "add", "ave": "add", "mul": "mul"}


def _function(call: Call, activation: Any) -> recurrent.Activation:
    return lambda builder, x: activate(replace(call, builder=builder), x, activation)


def _kernels(call: Call, features: int, units: int, gates: int) -> tuple[Array, Array]:
    return call.weight("kernel", features, gates * units).T, call.weight("recurrent_kernel", units, gates * units).T


def _simple_cell(call: Call, features: int, units: int, activation: Any) -> recurrent.Cell:
    kernels = _kernels(call, features, units, 1)
    return recurrent.SimpleCell(*kernels, call.optional("bias", units), _function(call, activation))


def _lstm_cell(call: Call, features: int, units: int, activation: Any, recurrent_activation: Any) -> recurrent.Cell:
    functions = _function(call, activation), _function(call, recurrent_activation)
    return recurrent.LstmCell(*_kernels(call, features, units, 4), call.optional("bias", 4 * units), *functions)


def _gru_cell(
    call: Call, features: int, units: int, activation: Any, recurrent_activation: Any, reset_after: bool = False
) -> recurrent.Cell:
    kernels = _kernels(call, features, units, 3)
    functions = _function(call, activation), _function(call, recurrent_activation)
    if not reset_after:
        return recurrent.GruCell(*kernels, call.optional("bias", 3 * units), *functions, reset_after=False)
    biases = call.optional("bias", 2, 3 * units)
    bias, recurrent_bias = (None, None) if biases is None else biases
    return recurrent.GruCell(*kernels, bias, *functions, recurrent_bias=recurrent_bias)


@dataclass(frozen=True)
class _Stack:
    """Cells that each feed the next within one step."""

    cells: list[recurrent.Cell]

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return tuple(size for cell in self.cells for size in cell.state_sizes)

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        updates: list[Value] = []
        for cell in self.cells:
            x, own = cell.step(builder, x, states[len(updates) :][: len(cell.state_sizes)])
            updates += own
        return x, updates


@dataclass(frozen=True)
class _Masked:
    """A cell that skips the steps whose last feature is 0. Their output is zeros, or else the one before."""

    cell: recurrent.Cell
    outputs_zeros: bool

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return self.cell.state_sizes

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        x, flag = shapes.split(builder, x, -1, [-1, 1])
        counts = builder.elementwise("not_equal", flag, 0)
        output, updates = self.cell.step(builder, x, states)
        kept = [builder.elementwise("select", counts, new, old) for new, old in zip(updates, states, strict=True)]
        if self.outputs_zeros:
            return builder.elementwise("select", counts, output, 0), kept
        return kept[updates.index(output)], kept


def _output_of(cell: recurrent.Cell, states: list[Value]) -> Value:
    last_cell = cell.cells[-1] if isinstance(cell, _Stack) else cell
    return states[-len(last_cell.state_sizes)]


def _memory(call: Call, cell: recurrent.Cell, batch: int) -> list[State]:
    """The states that a stateful layer keeps between runs."""
    call.session.claim_state(call.layer)
    types = [TensorType((batch, size), DType.FLOAT32) for size in cell.state_sizes]
    return [call.builder.state(call.layer.name, type, np.zeros(type.shape, np.float32)) for type in types]


def _stacked_cells(call: Call, features: int) -> recurrent.Cell:
    cells: list[recurrent.Cell] = []
    for layer in call.layer.sublayers():
        cells.append(call.on(layer).run(cells[-1].state_sizes[0] if cells else features))
    return _Stack(cells)


def _rnn(
    call: Call,
    inputs: Any,
    initial_state: Any = None,
    mask: Value | None = None,
    zero_output_for_mask: bool = False,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    in_input_order: bool = False,
) -> list[Value] | Value:
    """Keras lists a backward layer's outputs as they were made, unless they are wanted `in_input_order`."""
    builder, (x, *initial) = call.builder, _with_states(inputs, initial_state)
    cell = call.on(call.layer.child("cell")).run(x.type.shape[-1])
    mask = call.masks.of(x, mask)
    call.expect(not (stateful and initial), "both stateful=True and an initial state")
    # Keras 2 obeys a mask that comes with an initial state, and Keras 3 does not.
    call.expect(not (mask and (stateful or initial)), "both a mask and a state to start from")
    call.expect(not (mask and time_major), "both a mask and time_major=True")
    sequence = call.cast(x)
    if mask:
        sequence = shapes.concat(builder, [sequence, shapes.expand_dims(builder, call.cast(mask), -1)], -1)
    sequence = sequence if time_major else shapes.move_axis(builder, sequence, 1, 0)
    memory = _memory(call, cell, sequence.type.shape[1]) if stateful else []
    scanned = _Masked(cell, zero_output_for_mask) if mask else cell
    outputs, finals = recurrent.run(
        builder, scanned, sequence, [s.value for s in memory] or initial, bool(go_backwards)
    )
    for state, final in zip(memory, finals, strict=False):
        state.update = final
    if return_sequences:
        y = shapes.index(builder, outputs, [slice(None, None, -1 if go_backwards and not in_input_order else 1)])
        y = call.masks.attach_after_loop(y if time_major else shapes.move_axis(builder, y, 0, 1), mask)
    elif mask and zero_output_for_mask:
        y = shapes.index(builder, outputs, [0 if go_backwards else -1])
    else:
        y = _output_of(cell, finals)
    return [y, *finals] if return_state else y


def _with_states(inputs: Any, initial_state: Any) -> list[Value]:
    """Keras 2 saves initial states among the inputs, and Keras 3 as an argument of their own."""
    return flatten([inputs, initial_state or []])


def _merge(call: Call, ahead: Value, behind: Value, mode: str) -> Value:
    if mode == "concat":
        return shapes.concat(call.builder, [ahead, behind], -1)
    require(mode in MERGES, f"its merge_mode {mode!r} is not known")
    merged = call.apply(MERGES[mode], ahead, behind)
    return call.apply("mul", merged, 0.5) if mode == "ave" else merged


def _bidirectional(
    call: Call, inputs: Any, merge_mode: str | None, initial_state: Any = None, mask: Value | None = None
) -> list[Value] | Value:
    x, *initial = _with_states(inputs, initial_state)
    forward, backward = call.layer.sublayers()
    half, mask, has_steps = len(initial) // 2, call.masks.of(x, mask), backward.config.get("return_sequences")
    ahead, *states = as_list(call.on(forward).run(x, initial[:half], mask, zero_output_for_mask=has_steps))
    behind, *backward_states = as_list(
        call.on(backward).run(x, initial[half:], mask, zero_output_for_mask=has_steps, in_input_order=True)
    )
    if has_steps and not backward.config.get("go_backwards"):
        time_axis = 0 if backward.config.get("time_major") else 1
        behind = shapes.index_axis(call.builder, behind, time_axis, slice(None, None, -1))
    outputs = [ahead, behind] if merge_mode is None else [_merge(call, ahead, behind, merge_mode)]
    outputs = [call.masks.attach_after_loop(y, mask if has_steps else None) for y in outputs]
    outputs += states + backward_states
    return outputs if len(outputs) > 1 else outputs[0]


LAYERS: dict[str, Any] = {
    **dict.fromkeys(("RNN", *RECURRENT_LAYERS), _rnn),
    "Bidirectional": _bidirectional,
    "SimpleRNNCell": _simple_cell,
    "LSTMCell": _lstm_cell,
    "GRUCell": _gru_cell,
    "StackedRNNCells": _stacked_cells,
}
