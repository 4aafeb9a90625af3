"""Scaling an image, from tables of where each output row and column samples it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.codegen.plain.copies import WORD, Copy, View
from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.rendering import Rendering, render
from tinycc.codegen.plain.source import CALL_COST, code, linear, loop, narrowest, pointer, tiled, total_bytes
from tinycc.codegen.plain.tiles import over_tiles, written_tiles
from tinycc.codegen.plain.tracing import CNamespace, element
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.resize import FRACTION_BITS, Samples
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.kernel.contract import Kernel, c_type
from tinycc.targets.c_text import block, lines

LANES = 4
SPAN_COST = 16
"""Of finding the four pixels that a span of columns lies between."""
COLUMN_COST = 6


@dataclass(frozen=True)
class Row:
    """Code that writes row `r` of the result at `y`, from the input rows that its tables `above` and `below` name."""

    text: str
    tables: dict[str, Array]
    cost: float
    code_bytes: float


def resize_kernels(node: Node, op: Resize) -> list[Kernel]:
    x, banding = node.inputs[0].type, op.banding(node.signature)
    batch, height, width, channels = x.shape
    down, across = op.samples(0, x), op.samples(1, x)
    each = _nearest(x, down, across) if op.kind == "nearest" else Bilinear(x, down, across).row()
    window, per_row = banding.windows[0], op.size[0] // banding.rows
    first = f"tinycc_max({linear('row', -window.pad)}, 0)" if window else "0"
    sources = [
        pointer(f"const {c_type(x.dtype)}", name, f"x0 + {linear((f'{table}[r] - first', width * channels))}")
        for name, table in (("upper", "above"), ("lower", "below"))
        if table in each.tables
    ]
    advance = f"y += {op.size[1] * channels};"
    image = loop("r", linear(("row + rows", per_row)), sources, each.text, advance, start=linear(("row", per_row)))
    images = loop("n", batch, image, f"x0 += {height * width * channels};") if batch > 1 else image
    return [
        Kernel(
            op.kind,
            lambda: code(f"const int first = {first};", images, constants=each.tables),
            lambda rows: CALL_COST + rows * batch * per_row * each.cost,
            weight_bytes=total_bytes(each.tables),
            code_bytes=int(80 + each.code_bytes),
        )
    ]


def _nearest(x: TensorType, down: Samples, across: Samples) -> Row:
    channels, columns, kind = x.shape[3], len(across.lower), c_type(x.dtype)
    alignment = math.gcd(channels * x.dtype.itemsize, WORD)
    copy = Copy((channels,), x.dtype.itemsize, View("out", (1,), 0, alignment), View("in", (1,), 0, alignment))
    text = loop(
        "column",
        columns,
        f"const {kind} *in = upper + {linear(('before[column]', channels))};",
        f"{kind} *out = y + {linear(('column', channels))};",
        copy.text(),
    )
    tables = {"above": narrowest(down.lower), "before": narrowest(across.lower)}
    return Row(text, tables, columns * (copy.cost() + 3), copy.code_bytes())


@dataclass(frozen=True)
class Bilinear:
    """A span of columns lies between the same two input columns, which are blended from top to bottom only once."""

    x: TensorType
    down: Samples
    across: Samples

    @cached_property
    def _tables(self) -> dict[str, Array]:
        before, after, _ = self.across
        starts = np.flatnonzero(np.diff(before, prepend=-1) | np.diff(after, prepend=-1))
        indices = {"above": self.down.lower, "below": self.down.upper, "before": before[starts], "after": after[starts]}
        indices["ends"] = np.append(starts[1:], len(before))
        weights = {"down": self._weights(self.down), "across": self._weights(self.across)}
        return {name: narrowest(table) for name, table in indices.items()} | weights

    def _weights(self, samples: Samples) -> Array:
        """They lie outside [0, 1] only at an edge, where the two neighbours are one pixel and any weight will do."""
        return np.clip(samples.weight, 0, self._one).astype(np.float32 if self.x.dtype.is_float else np.int16)

    @property
    def _one(self) -> int:
        return 1 if self.x.dtype.is_float else 1 << FRACTION_BITS

    def _weight(self, name: str) -> Expr:
        return Expr(name, (), DType.FLOAT32 if self.x.dtype.is_float else DType.INT64, 0, self._one, cost=0)

    def _line(self, lane: int) -> dict[str, Expr]:
        """Where a channel starts in a span, and how much it rises across it."""

        def blend(side: str) -> Expr:
            top, bottom = (element(self.x.dtype, f"{row}_{side}[{lane}]") for row in ("upper", "lower"))
            return top * self._weight("stay") + bottom * self._weight("dy")

        left = blend("left")
        return {f"start{lane}": left * self._one, f"rise{lane}": blend("right") - left}

    def _result(self, lane: int) -> Rendering:
        xp, (start, rise) = CNamespace(), (term.named(name) for name, term in self._line(lane).items())
        total = start + rise * self._weight("dx")
        rounded = total if self.x.dtype.is_float else xp.rounding_shift(total, 2 * FRACTION_BITS)
        return render(xp.stored(rounded, self.x.dtype), f"t{lane}_")

    def _tile(self, lanes: int) -> str:
        kind, channels = c_type(self.x.dtype), self.x.shape[3]
        corners = [
            pointer(f"const {kind}", f"{row}_{side}", linear(row, (f"{table}[span]", channels), "c"))
            for row in ("upper", "lower")
            for side, table in (("left", "before"), ("right", "after"))
        ]
        terms = [
            f"const {c_type(term.storage)} {name} = {render(term, inline=True).text};"
            for lane in range(lanes)
            for name, term in self._line(lane).items()
        ]
        column = lines(
            f"const {c_type(self._weight('dx').storage)} dx = across[column];",
            pointer(kind, "out", linear("y", ("column", channels), "c")),
            (self._result(lane).assigned(f"out[{lane}]") for lane in range(lanes)),
        )
        columns = lines("const int end = ends[span];", f"{block('do', column)} while (++column < end);")
        return lines("int column = 0;", loop("span", len(self._tables["ends"]), corners, terms, columns))

    def row(self) -> Row:
        channels, spans, columns = self.x.shape[3], len(self._tables["ends"]), len(self.across.lower)
        line_cost, result_cost = render(self._line(0)["rise0"]).cost + 1, self._result(0).cost + 1

        def tile_cost(lanes: int) -> float:
            return spans * (SPAN_COST + lanes * line_cost) + columns * (COLUMN_COST + lanes * result_cost)

        weights = f"const {c_type(self._weight('dy').storage)} dy = down[r], stay = {self._one} - dy;"
        size = sum(160 + 4 * lanes * (line_cost + result_cost) for lanes in written_tiles(channels, LANES))
        text = lines(weights, tiled("c", channels, LANES, self._tile))
        return Row(text, self._tables, over_tiles(channels, tile_cost, LANES), size)
