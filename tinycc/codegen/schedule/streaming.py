"""Plays a run of layers depth first, to find the order of their bands and the buffers between them.

The last layer asks for the rows it needs, and each layer before it computes no more than it is asked for. So what is
found for a layer does not depend on where the run starts, and one play serves every run that ends at the same layer.
"""

from collections.abc import Sequence

from tinycc.codegen.schedule.layers import Layer, round_up

Call = tuple[Layer, int, int, int]
"""A layer, the band's first row, its number of rows, and the first byte of the result that a reader still needs."""


class _Cursor:
    """A layer's progress. Planning spends most of its time here, so windows are held as plain byte counts."""

    __slots__ = ("band", "done", "feeds", "layer", "readers")

    def __init__(self, layer: Layer, band: int) -> None:
        self.layer, self.band, self.done = layer, band, 0
        self.feeds: list[tuple[_Cursor, int, int]] = []
        """The writer of an operand, the bytes by which its window moves for each row, and where row 0's ends."""
        self.readers: list[_Reader] = []


_Reader = tuple[_Cursor, int, int]
"""A layer, the bytes by which its window moves for each row, and where row 0's starts."""


class Stream:
    def __init__(self, layers: Sequence[Layer], bands: Sequence[int]) -> None:
        cursors = [_Cursor(layer, band) for layer, band in zip(layers, bands, strict=True)]
        self._sink = cursors[-1]
        writers = {cursor.layer.results[0]: cursor for cursor in cursors[:-1]}
        self._readers = {tensor: writer.readers for tensor, writer in writers.items()}
        for cursor in cursors:
            for operand in cursor.layer.operands:
                if tensor := operand.tensor:
                    window, size = operand.window, operand.row_bytes
                    self._readers.setdefault(tensor, []).append((cursor, window.stride * size, -window.pad * size))
                    if tensor in writers:
                        cursor.feeds.append(
                            (writers[tensor], window.stride * size, (window.extent - window.pad) * size)
                        )

        self.calls: list[Call] = []
        self.capacity = dict.fromkeys(writers, 0)
        """The line buffer that each tensor between two of the layers needs."""
        self.leads = dict.fromkeys(self._readers, 0)
        """How far the last layer's result must start below a tensor to overwrite only its spent rows."""
        size = layers[-1].results[0].nbytes
        self.read_in_step = {x.tensor for x in layers[-1].operands if x.tensor and x.tensor.nbytes == size}
        """Operands of the last layer whose rows are spent just as it writes the same rows of its result."""

        self._pull(self._sink, layers[-1].rows)
        if layers[0].receives_input:  # The firmware pushes every row, needed or not.
            self._pull(cursors[0], layers[0].rows)
        self.capacity = {tensor: round_up(size, tensor.alignment) for tensor, size in self.capacity.items()}

    def _pull(self, cursor: _Cursor, end: int) -> None:
        layer = cursor.layer
        tensor, row_bytes = layer.results[0], layer.row_bytes
        if end > layer.rows:
            end = layer.rows
        while (row := cursor.done) < end:
            stop = row + cursor.band if row + cursor.band < end else end
            for writer, stride, reach in cursor.feeds:
                self._pull(writer, -(-((stop - 1) * stride + reach) // writer.layer.row_bytes))
            if cursor is self._sink:
                self._write_result(row, stop)
                continue
            # Bytes are dropped in aligned pieces, so that rows keep the alignment they have in the whole tensor.
            needed_from = _needed_from(cursor.readers, row * row_bytes) & -tensor.alignment
            if stop * row_bytes - needed_from > self.capacity[tensor]:
                self.capacity[tensor] = stop * row_bytes - needed_from
            self.calls.append((layer, row, stop - row, needed_from))
            cursor.done = stop

    def _write_result(self, row: int, stop: int) -> None:
        sink = self._sink.layer
        written = (sink.results[0].nbytes if stop == sink.rows else 0) if sink.accumulates else stop * sink.row_bytes
        for tensor, readers in self._readers.items():
            if written - (needed_from := _needed_from(readers, tensor.nbytes)) > self.leads[tensor]:
                self.leads[tensor] = written - needed_from
        self.calls.append((sink, row, stop - row, 0))
        self._sink.done = stop
        self.read_in_step = {x for x in self.read_in_step if _needed_from(self._readers[x], x.nbytes) >= written}


def _needed_from(readers: Sequence[_Reader], at_most: int) -> int:
    for cursor, stride, start in readers:
        if cursor.done * stride + start < at_most and cursor.done < cursor.layer.rows:
            at_most = cursor.done * stride + start
    return at_most if at_most > 0 else 0
