"""Float recurrent layers as loops. A cell is one step; `run` scans it over a sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Scan
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.frontends.lowering.linear import Constant, dense
from tinycc.frontends.lowering.ordering import loop_body
from tinycc.frontends.lowering.shapes import concat, split

Activation = Callable[[Builder, Value], Value]


def unary(function: str, **attributes: Any) -> Activation:
    return lambda builder, x: builder.elementwise(function, x, **attributes)


LOGISTIC, TANH = unary("logistic"), unary("tanh")


class Cell(Protocol):
    @property
    def state_sizes(self) -> tuple[int, ...]: ...

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        """The output and the next states, each [batch, size]."""


@dataclass(frozen=True)
class SimpleCell:
    """`kernel` is [gates * units, inputs], `recurrent` is [gates * units, outputs] and `bias` is [gates * units]."""

    kernel: Constant
    recurrent: Constant
    bias: Array | None = None
    activation: Activation = TANH

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return (_shape(self.recurrent)[1],)

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        output = self.activation(builder, _gates(builder, x, states[0], self.kernel, self.recurrent, self.bias))
        return output, [output]


@dataclass(frozen=True)
class LstmCell(SimpleCell):
    """The gates are input, forget, candidate and output. The states are the output and the cell.

    `peepholes` are [3, units], for the input, forget and output gates. `projection` is [outputs, units]. The cell goes
    through `cell_activation` on its way out, or else through `activation`. A clip of 0 is none.
    """

    gate_activation: Activation = LOGISTIC
    cell_activation: Activation | None = None
    peepholes: Array | None = None
    cell_clip: float = 0.0
    projection: Constant | None = None
    projection_bias: Array | None = None
    projection_clip: float = 0.0

    @property
    def state_sizes(self) -> tuple[int, ...]:
        rows, outputs = _shape(self.recurrent)
        return outputs, rows // 4

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        output, cell = states
        sums = split(builder, _gates(builder, x, output, self.kernel, self.recurrent, self.bias), -1, 4)
        added = builder.elementwise("mul", self._gate(builder, sums[0], cell, 0), self.activation(builder, sums[2]))
        kept = builder.elementwise("mul", self._gate(builder, sums[1], cell, 1), cell)
        cell = _clip(builder, builder.elementwise("add", kept, added), self.cell_clip)
        squashed = (self.cell_activation or self.activation)(builder, cell)
        output = builder.elementwise("mul", self._gate(builder, sums[3], cell, 2), squashed)
        if self.projection is not None:
            output = _clip(builder, dense(builder, output, self.projection, self.projection_bias), self.projection_clip)
        return output, [output, cell]

    def _gate(self, builder: Builder, total: Value, cell: Value, peephole: int) -> Value:
        if self.peepholes is not None:
            total = builder.elementwise("add", total, builder.elementwise("mul", cell, self.peepholes[peephole]))
        return self.gate_activation(builder, total)


@dataclass(frozen=True)
class GruCell(SimpleCell):
    """The gates are update, reset and candidate.

    With `reset_after`, the reset gate scales the recurrent product and `recurrent_bias`; otherwise it scales the state
    before that product, and `bias` is the only one.
    """

    kernel: Array
    recurrent: Array
    gate_activation: Activation = LOGISTIC
    reset_after: bool = True
    recurrent_bias: Array | None = None

    def step(self, builder: Builder, x: Value, states: Sequence[Value]) -> tuple[Value, list[Value]]:
        (state,), (units,) = states, self.state_sizes
        bias, recurrent_bias = (np.zeros(3 * units) if b is None else b for b in (self.bias, self.recurrent_bias))
        lengths = {self.kernel.shape[:1], self.recurrent.shape[:1], bias.shape, recurrent_bias.shape}
        require(lengths == {(3 * units,)}, f"its weights are not those of 3 gates of {units} units")
        gates, last = slice(2 * units), slice(2 * units, None)
        sums = _gates(builder, x, state, self.kernel[gates], self.recurrent[gates], (bias + recurrent_bias)[gates])
        update, reset = (self.gate_activation(builder, total) for total in split(builder, sums, -1, 2))
        if self.reset_after:
            past = builder.elementwise("mul", reset, dense(builder, state, self.recurrent[last], recurrent_bias[last]))
            total = builder.elementwise("add", dense(builder, x, self.kernel[last], bias[last]), past)
        else:
            past = builder.elementwise("mul", reset, state)
            total = _gates(builder, x, past, self.kernel[last], self.recurrent[last], (bias + recurrent_bias)[last])
        candidate = self.activation(builder, total)
        kept = builder.elementwise("mul", update, builder.elementwise("sub", state, candidate))
        output = builder.elementwise("add", candidate, kept)
        return output, [output]


def run(
    builder: Builder,
    cell: Cell,
    sequence: Value,
    initial: Sequence[Value | None] | None = None,
    reverse: bool = False,
) -> tuple[Value, list[Value]]:
    """Every step's output, [time, batch, size], and the final states, for a sequence of [time, batch, inputs].

    States that are not given start at zero. In `reverse`, each output still lies at its input's position.
    """
    require(sequence.type.rank == 3, f"its input must be a sequence of 3 dimensions, not {sequence.type}")
    length, batch, features = sequence.type.shape
    sizes = cell.state_sizes
    require(not initial or len(initial) == len(sizes), f"it needs {len(sizes)} initial states")
    starts = [
        given or Value.constant(np.zeros((batch, size), np.float32))
        for given, size in zip(initial or [None] * len(sizes), sizes, strict=True)
    ]
    body = loop_body(builder)
    states = [body.input("state", x.type.with_shape((batch, size))) for x, size in zip(starts, sizes, strict=True)]
    output, updates = cell.step(body, body.input("step", sequence.type.with_shape((batch, features))), states)
    scan = Scan(body.finish(*updates, output), length, len(sizes), 1, reverse)
    *finals, outputs = builder.apply_all(scan, *starts, sequence)
    return outputs, finals


def _shape(weights: Constant) -> tuple[int, ...]:
    shape = weights.type.shape if isinstance(weights, Value) else weights.shape
    require(len(shape) == 2, f"its weights have the shape {list(shape)}, which is not a matrix")
    return shape


def _gates(
    builder: Builder, x: Value, state: Value, kernel: Constant, recurrent: Constant, bias: Array | None
) -> Value:
    """One dense layer over the input and the state together, unless the weights are values with scales to keep."""
    if isinstance(kernel, Value) or isinstance(recurrent, Value):
        return builder.elementwise("add", dense(builder, x, kernel, bias), dense(builder, state, recurrent))
    require(_shape(kernel) == (_shape(recurrent)[0], x.type.shape[-1]), f"its weights do not fit {x.type}")
    return dense(builder, concat(builder, [x, state], -1), np.hstack([kernel, recurrent]), bias)


def _clip(builder: Builder, x: Value, limit: float) -> Value:
    return builder.elementwise("convert", x, clamp=(-limit, limit)) if limit > 0 else x
