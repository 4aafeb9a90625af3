"""The driver of direct and Winograd convolutions: it stages a chunk, and sweeps each output channel over it in turn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tinycc.compiler.operators import Dense, Window
from tinycc.kernel.band import CHANNEL, CHANNELS, result, scratch
from tinycc.kernel.build import Body, function, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT16
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide, even_width
from tinycc.targets.xtensa.routines import kernel
from tinycc.targets.xtensa.strips import GROUP, STAGED, Chunk, Strips
from tinycc.targets.xtensa.weights import Records

BLOCK_BYTES = 15 << 10
"""The weights that fit one of the two ways of the ESP32's cache, which leaves the other for code."""

BLOCK, BLOCK_CHANNELS = Var("block"), Var("block_channels")


def channels_in_block(channels: int, weight_bytes: int, multiple: int = 1) -> int:
    """The output channels whose weights can be read for every pixel of a band, and fetched only once."""
    units = ceil_divide(channels, multiple)
    return min(multiple * even_width(units, max(units * BLOCK_BYTES // weight_bytes, 1)), channels)


def kind_of(layer: Contraction) -> str:
    """For the name of its kernel."""
    height, width = layer.window.size
    return "dense" if isinstance(layer.op, Dense) else f"conv_{height}x{width}"


@dataclass(frozen=True)
class StagedConvolution:
    """`sweep` computes one channel of a chunk, or one quad, from its record.

    It uses the scratch from `below` bytes under the staged inputs to `reach` bytes past the start of a window.
    """

    encoding: str
    strips: Strips
    records: Records
    below: int
    sweep: Assembly
    reach: int

    def kernels(self, chunks: Iterable[Chunk]) -> Iterator[Kernel]:
        """Weights that outgrow the cache are fetched again for each chunk, or else each block stages all the chunks."""
        rows, width, channels = self.strips.layer.output_shape
        block = channels_in_block(channels, self.records.buffer.nbytes, self.records.tile)
        for chunk in chunks:
            yield self._kernel(chunk, channels)
            if block < channels // 2 and self.strips.layer.groups == 1 and self._pixels(chunk) < rows * width:
                yield self._kernel(chunk, block)

    def _pixels(self, chunk: Chunk) -> int:
        return chunk.strips * self.strips.tile * chunk.columns

    def _kernel(self, chunk: Chunk, block: int) -> Kernel:
        strips, layer = self.strips, self.strips.layer
        channels, encoding = len(layer.weights), f"{self.encoding}, {self._pixels(chunk)} pixels at a time"
        last_window = (chunk.strips - 1) * strips.pitch + (chunk.columns - 1) * strips.step
        memory = scratch(self.below + max(strips.staged_bytes(chunk), 2 * last_window + self.reach))
        if block < channels:
            chunks = strips.each_chunk(chunk, self._each_group(BLOCK, BLOCK_CHANNELS))
            body = chunked(BLOCK, BLOCK_CHANNELS, CHANNEL + CHANNELS, block, chunks, first=CHANNEL)
            encoding += f" for {block} channels"
            traits: dict[str, object] = {"passes": lambda rows: 1}
        else:
            body = strips.each_chunk(chunk, self._all_channels)
            is_pointwise = layer.window == Window() and layer.input_shape == layer.output_shape and layer.groups == 1
            traits = {"in_place": is_pointwise and layer.input.dtype == layer.output.dtype}
        summary = "Stages a chunk of inputs as halfwords, then sweeps each output channel's weights over it."
        driver = function(kind_of(layer), summary, let(STAGED, memory.viewed_as(INT16) + self.below // 2), body)
        multiple = channels // layer.groups if layer.groups > 1 else self.records.tile
        return kernel(driver, layer.node, encoding, row_multiple=strips.tile, channel_multiple=multiple, **traits)

    @cached_property
    def _all_channels(self) -> Body:
        return self._each_group(CHANNEL, CHANNELS)

    def _each_group(self, first: Expr, count: Expr) -> Body:
        layer = self.strips.layer
        if layer.groups == 1:
            return [let(GROUP, 0), self._one_group(first, count)]
        each = len(layer.weights) // layer.groups
        return loop(GROUP, (first + count) // each, self._one_group(GROUP * each, each), start=first // each)

    def _one_group(self, first: Expr, count: Expr | int) -> Body:
        layer, records, y = self.strips.layer, self.records, result(self.strips.layer.node)
        out = Var("out", y.type)
        return [
            self.strips.stage_chunk(),
            let(out, y + self.strips.first_pixel * len(layer.weights) + first),
            records.each(first, count, records.call(self.sweep, y=out), moving={out: records.tile}, step=records.tile),
        ]
