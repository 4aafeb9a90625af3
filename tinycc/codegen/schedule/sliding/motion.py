"""Finds the rows of each layer that only move when the window does, and so need not be computed again."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.layers import Layer, Network, Tensor, round_up
from tinycc.codegen.schedule.sliding.window import TimeWindow
from tinycc.compiler.operators import Elementwise, Lookup, Resize, Transpose
from tinycc.compiler.types import Array

WORTH_SUGGESTING = 1.5
"""How many times less work another hop must take."""


class Motion(NamedTuple):
    """After a hop, the bytes from `begin` to `end - shift` are those that lay `shift` higher before it.

    The bytes from `begin` to `end` depend on samples alone, and on no padding.
    """

    shift: int
    begin: int
    end: int


class Motions:
    def __init__(self, network: Network, window: TimeWindow) -> None:
        self.network, self.window = network, window
        self.kept_rows: dict[Layer, range] = {}
        """Those that the run before has computed, further down."""
        self.of_tensor: dict[Tensor, Motion] = {}
        self._stride_multiple = 0
        """If a stride has stopped the motion: what the hop must be a multiple of to pass it."""
        self._times: dict[Tensor, Array] = {}
        """For a tensor whose time is not yet its outermost axis, each element's time step."""
        self._note_times(network.inputs[0], window.times())
        for layer in network.layers:
            if (times := self._carried_times(layer)) is not None:
                self._note_times(layer.results[0], times)
            else:
                self._follow(layer)

    @property
    def work_share(self) -> float:
        """About what a hop takes of a whole run's work."""
        work = {layer: layer.node.macs + layer.traffic_bytes for layer in self.network.layers}
        saved = sum(work[layer] * len(rows) / layer.rows for layer, rows in self.kept_rows.items())
        return 1 - saved / max(sum(work.values()), 1)

    def better_hop(self) -> int | None:
        """The next longer hop that passes more of the strides, if it takes much less work."""
        longer, multiple = self, 1
        while longer._stride_multiple:
            multiple = np.lcm(multiple, longer._stride_multiple).item()
            if (hop := round_up(self.window.hop, multiple)) >= self.window.length:
                break
            longer = Motions(self.network, replace(self.window, hop=hop))
            if longer.work_share * WORTH_SUGGESTING <= self.work_share:
                return hop
        return None

    def _note_times(self, tensor: Tensor, times: Array) -> None:
        if (np.diff(times) >= 0).all():
            self.of_tensor[tensor] = Motion(self.window.hop * tensor.nbytes // self.window.length, 0, tensor.nbytes)
        else:
            self._times[tensor] = times

    def _carried_times(self, layer: Layer) -> Array | None:
        """Channels-first inputs are scaled and transposed before any window sees them. Those layers run whole."""
        op, shape, computed = layer.node.op, layer.node.output.type.shape, [x for x in layer.operands if x.tensor]
        if len(computed) != 1 or not computed[0].tensor or (times := self._times.get(computed[0].tensor)) is None:
            return None
        if isinstance(op, Transpose):
            return times.reshape(computed[0].value.type.shape).transpose(op.permutation).ravel()
        if isinstance(op, Elementwise) and layer.node.output.type.size == times.size:
            by_step = np.argsort(times, kind="stable").reshape(self.window.length, -1)
            constants = (np.broadcast_to(x.value.array, shape).ravel()[by_step] for x in layer.operands if not x.tensor)
            return times if all((x == x[0]).all() for x in constants) else None
        return times if isinstance(op, Lookup) else None

    def _follow(self, layer: Layer) -> None:
        """A row stays clean if all that it reads is. A resize's weights vary from row to row."""
        if layer.rows == 1 or layer.accumulates or isinstance(layer.node.op, Resize):
            return
        shifts, first, stop = set[Fraction](), 0, layer.rows
        for operand in layer.operands:
            window = operand.window
            if not operand.tensor and not window.stride:
                continue
            if not (operand.tensor and window.stride and (motion := self.of_tensor.get(operand.tensor))):
                return
            begin, end = -(-motion.begin // operand.row_bytes), motion.end // operand.row_bytes
            first = max(first, -(-(begin + window.pad) // window.stride))
            stop = min(stop, (end + window.pad - window.extent) // window.stride + 1)
            shifts.add(Fraction(motion.shift, window.stride * operand.row_bytes))
        if len(shifts) != 1:
            return
        if (shift := shifts.pop()).denominator > 1:
            self._stride_multiple = self._stride_multiple or (self.window.hop / shift).numerator
        elif kept := range(first, stop - shift.numerator):
            self.kept_rows[layer] = kept
            self.of_tensor[layer.results[0]] = Motion(*(x * layer.row_bytes for x in (shift.numerator, first, stop)))
