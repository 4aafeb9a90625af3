"""Plays a run of layers depth first, to find the order of their bands and the buffers between them.

The last layer asks for the rows it needs, and each layer before it computes no more than it is asked for. So what is
found for a layer does not depend on where the run starts, and one play serves every run that ends at the same layer.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tinycc.codegen.layers import Layer, Operand, Tensor, round_up


class Call(NamedTuple):
    layer: Layer
    row: int
    rows: int
    needed_from: int
    """The first byte of the layer's result that a reader still needs."""


class Stream:
    def __init__(self, layers: Sequence[Layer], bands: Sequence[int]) -> None:
        self.calls: list[Call] = []
        self.capacity: dict[Tensor, int] = {}
        """The line buffer that each tensor between two of the layers needs."""
        self.leads: dict[Tensor, int] = defaultdict(int)
        """How far the last layer's result must start below a tensor to overwrite only its spent rows."""
        self.read_in_step: set[Tensor] = set()
        """Operands of the last layer whose rows are spent just as it writes the same rows of its result."""

        self._sink = layers[-1]
        self._band = dict(zip(layers, bands, strict=True))
        self._done = dict.fromkeys(layers, 0)
        self._writer = {layer.results[0]: layer for layer in layers[:-1]}
        self._readers: dict[Tensor, list[tuple[Layer, Operand]]] = defaultdict(list)
        for layer in layers:
            for operand in layer.operands:
                if operand.tensor:
                    self._readers[operand.tensor].append((layer, operand))
        result = self._sink.results[0]
        self.read_in_step = {x.tensor for x in self._sink.operands if x.tensor and x.tensor.nbytes == result.nbytes}
        self._pull(self._sink, self._sink.rows)
        if layers[0].receives_input:  # The firmware pushes every row, needed or not.
            self._pull(layers[0], layers[0].rows)

    def _pull(self, layer: Layer, end: int) -> None:
        while (row := self._done[layer]) < end:
            rows = min(self._band[layer], end - row)
            for operand in layer.operands:
                if operand.tensor and (writer := self._writer.get(operand.tensor)):
                    self._pull(writer, -(-operand.byte_span(row, rows)[1] // writer.row_bytes))
            if layer is self._sink:
                self._write_result(row, rows)
            else:
                self._write_line(layer, row, rows)

    def _write_line(self, layer: Layer, row: int, rows: int) -> None:
        tensor = layer.results[0]
        # Whole words are dropped, so that rows keep the alignment they would have in the whole tensor.
        needed_from = min(self._needed_from(tensor), row * layer.row_bytes) & -tensor.alignment
        held = round_up((row + rows) * layer.row_bytes - needed_from, tensor.alignment)
        self.capacity[tensor] = max(self.capacity.get(tensor, 0), held)
        self.calls.append(Call(layer, row, rows, needed_from))
        self._done[layer] = row + rows

    def _write_result(self, row: int, rows: int) -> None:
        sink = self._sink
        written = (row + rows) * sink.row_bytes
        if sink.accumulates:
            written = sink.results[0].nbytes if row + rows == sink.rows else 0
        for tensor in self._readers:
            self.leads[tensor] = max(self.leads[tensor], written - self._needed_from(tensor))
        self.calls.append(Call(sink, row, rows, 0))
        self._done[sink] = row + rows
        self.read_in_step = {tensor for tensor in self.read_in_step if self._needed_from(tensor) >= written}

    def _needed_from(self, tensor: Tensor) -> int:
        first = tensor.nbytes
        for layer, operand in self._readers[tensor]:
            if (row := self._done[layer]) < layer.rows:
                window = operand.window
                first = min(first, (row * window.stride - window.pad) * operand.row_bytes)
        return max(first, 0)
