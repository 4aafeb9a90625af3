"""Makes kernels of a function that sweeps one output channel over a staged chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tinycc.compiler.operators import Window
from tinycc.compiler.types import Array
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.c_text import block, lines
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.strips import Chunk, Strips
from tinycc.targets.xtensa.weights import record_words, records

C_CODE_BYTES = 580


@dataclass(frozen=True)
class Plan:
    """A convolution that calls `function` for each channel of each chunk, with that channel's record.

    A record has a row of `weights()`, which is `weight_count` long. The function uses scratch from `below`
    bytes under the staged inputs to `reach` bytes past a window's start.
    """

    encoding: str
    strips: Strips
    requantizer: Requantizer
    weights: Callable[[], Array]
    weight_count: int
    below: int
    function: Function
    reach: int

    @property
    def _record_words(self) -> int:
        return record_words(self.requantizer.epilogue, self.weight_count)

    @property
    def _functions(self) -> list[Function]:
        return [*self.strips.functions, self.function]

    def kernel(self, chunk: Chunk) -> Kernel:
        strips, layer = self.strips, self.strips.layer
        pointwise = layer.window == Window() and layer.input_shape == layer.output_shape and layer.groups == 1
        last_window = (chunk.strips - 1) * strips.pitch + (chunk.columns - 1) * strips.across.stride * strips.column
        return Kernel(
            f"{self.encoding}, {chunk.strips * strips.tile * chunk.columns} pixels at a time",
            lambda: self._code(chunk),
            cache(lambda rows: sum(times * self._cost(piece) for times, piece in strips.pieces(chunk, rows))),
            weight_bytes=4 * self._record_words * len(layer.weights),
            code_bytes=C_CODE_BYTES // (1 + strips.along_band) + sum(x.code_bytes for x in self._functions),
            scratch_bytes=self.below + max(strips.staged_bytes(chunk), 2 * last_window + self.reach),
            row_multiple=strips.tile,
            in_place=pointwise and layer.input.dtype == layer.output.dtype,
        )

    def _cost(self, chunk: Chunk) -> float:
        layer = self.strips.layer
        sweep = self.function.cost(count=chunk.columns, lines=chunk.strips)
        return self.strips.cost(chunk) + sweep * len(layer.weights) / layer.groups

    def _code(self, chunk: Chunk) -> Code:
        strips, layer = self.strips, self.strips.layer
        per_group, words = len(layer.weights) // layer.groups, self._record_words
        arguments = "out, staged, record, count" + ", height" * (len(self.function.arguments) > 4)
        work = lines(
            f"const uint32_t *record = records{strips.by_group(per_group * words)};",
            block(
                f"for (const uint32_t *end = record + {per_group * words}; record != end; record += {words}, out++)",
                f"{self.function.name}({arguments});",
            ),
        )
        body = lines(f"int16_t *staged = (int16_t *)scratch + {self.below // 2};", strips.code(chunk, work))
        return code(body, self._functions, records=records(self.requantizer, strips.padding, self.weights()))
