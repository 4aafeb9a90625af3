"""The first input as a window that moves along its time axis."""

import math
from dataclasses import dataclass

import numpy as np

from tinycc.codegen.options import Hop
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array, TensorType
from tinycc.errors import TinyccError


@dataclass(frozen=True)
class TimeWindow:
    type: TensorType
    axis: int
    hop: int
    """The time steps that each call brings."""

    @classmethod
    def of(cls, graph: Graph, hop: Hop) -> "TimeWindow":
        if not graph.inputs or not graph.inputs[0].type.rank:
            raise TinyccError("the model has no input with a time axis; leave out --hop")
        type = graph.inputs[0].type
        axis = hop.axis if hop.axis is not None else next((i for i, n in enumerate(type.shape) if n > 1), 0)
        if not -type.rank <= axis < type.rank:
            raise TinyccError(f"the input, {type}, has no axis {axis}; give a --time-axis from 0 to {type.rank - 1}")
        if hop.steps > type.shape[axis]:
            raise TinyccError(
                f"--hop {hop.steps} is longer than the window, {type.shape[axis]} steps along axis {axis} of {type}; "
                "give a shorter hop, or name another axis with --time-axis"
            )
        return cls(type, axis % type.rank, hop.steps)

    @property
    def length(self) -> int:
        return self.type.shape[self.axis]

    @property
    def lines(self) -> int:
        """The runs of bytes that each move along time: one for each index before the time axis, such as a channel."""
        return math.prod(self.type.shape[: self.axis])

    @property
    def hop_bytes(self) -> int:
        return self.type.nbytes // self.length * self.hop

    @property
    def hops_to_fill(self) -> int:
        return math.ceil(self.length / self.hop)

    def times(self) -> Array:
        """The time step of each element."""
        return np.arange(self.type.size) // (self.type.size // self.lines // self.length) % self.length

    def as_hops(self, window: Array) -> Array:
        """The hops, one after another, that leave just this window. What comes before it is its own end."""
        ahead = self.hops_to_fill * self.hop - self.length
        stream = np.take(window.reshape(self.type.shape), range(-ahead, self.length), self.axis)
        return np.stack(np.split(stream, self.hops_to_fill, self.axis))
