"""Scaling an image, from tables of where each output row and column samples it."""

import math

import numpy as np

from tinycc.codegen.plain.copies import View, copy
from tinycc.codegen.plain.kernels import pinned, plain_kernel, table
from tinycc.codegen.plain.scalars import Scalar, element
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.resize import FRACTION_BITS, Samples
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, add_to, assign, let, loop, scope
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, maximum
from tinycc.kernel.types import INDEX, WORD
from tinycc.targets.drivers.loops import tiled

LANES = 4
LINE, COLUMN = Var("line"), Var("column")
"""In the result."""


def resize_kernels(node: Node, op: Resize) -> list[Kernel]:
    type, banding, x, y = node.inputs[0].type, op.banding(node.signature), band.operand(node), band.result(node)
    batch, height, width, channels = type.shape
    down, across = op.samples(0, type), op.samples(1, type)
    first_row, upper, lower = Var("first_row"), Var("upper", x.type), Var("lower", x.type)

    def input_row(pointer: Var, name: str, rows: Array) -> Body:
        return pinned(pointer, x + (_entry(name, rows, LINE) - first_row) * (width * channels))

    line = [input_row(upper, "above", down.lower)]
    if op.kind == "nearest":
        line.append(_nearest(type, across, upper, y))
    else:
        line += input_row(lower, "below", down.upper), _bilinear(type, down, across, upper, lower, y)
    window, per_row = banding.windows[0], op.size[0] // banding.rows
    image = loop(LINE, (ROW + ROWS) * per_row, line, add_to(y, op.size[1] * channels), start=ROW * per_row)
    images = loop(Var("image"), batch, image, add_to(x, height * width * channels)) if batch > 1 else image
    summary = f"Scales {height}x{width} to {op.size[0]}x{op.size[1]}. Tables say where each row and column samples."
    first = let(first_row, maximum(ROW - window.pad, 0) if window else 0)
    return [plain_kernel(node, op.kind, f"resize_{op.kind}", summary, first, images)]


def _entry(name: str, positions: Array, index: Expr) -> Expr:
    return table(name, positions)[index].cast(INDEX)


def _nearest(type: TensorType, across: Samples, row: Expr, y: Expr) -> Body:
    channels = type.shape[3]
    alignment = math.gcd(channels * type.dtype.itemsize, WORD.itemsize)
    source = View(row + _entry("before", across.lower, COLUMN) * channels, alignment, (1,))
    return loop(COLUMN, len(across.lower), copy((channels,), View(y + COLUMN * channels, alignment, (1,)), source))


def _bilinear(type: TensorType, down: Samples, across: Samples, upper: Var, lower: Var, y: Expr) -> Body:
    """A span of columns lies between the same two input columns, which are blended from top to bottom only once."""
    dtype, channels, xp = type.dtype, type.shape[3], Tracer()
    one = 1 if dtype.is_float else 1 << FRACTION_BITS
    starts = np.flatnonzero(np.diff(across.lower, prepend=-1) | np.diff(across.upper, prepend=-1))
    span, span_start, first_lane, out = Var("span"), Var("span_start"), Var("c"), Var("out", y.type)

    def weight(name: str, samples: Samples, index: Var) -> tuple[Body, Scalar]:
        """One lies outside [0, 1] only at an edge, where the two neighbours are one pixel and any weight will do."""
        weights = np.clip(samples.weight, 0, one).astype(np.float32 if dtype.is_float else np.int16)
        entry = band.constant(f"{name}_weights", weights)[index]
        variable, held = Scalar(entry, DType.FLOAT32 if dtype.is_float else DType.INT64, 0, one).held_in(name)
        return let(variable, entry), held

    (load_dy, dy), (load_dx, dx) = weight("down", down, LINE), weight("across", across, COLUMN)
    stay_variable, stay = (one - dy).held_in("stay")

    def tile(lanes: int) -> Body:
        ends, stores = list[Body](), list[Body]()
        sides = []
        for side, name, columns in (("left", "before", across.lower), ("right", "after", across.upper)):
            offset = _entry(name, columns[starts], span) * channels + first_lane
            top, bottom = (Var(f"{row.name}_{side}", row.type) for row in (upper, lower))
            ends += pinned(top, upper + offset), pinned(bottom, lower + offset)
            sides.append([element(dtype, top[n]) * stay + element(dtype, bottom[n]) * dy for n in range(lanes)])
        for lane, (left, right) in enumerate(zip(*sides, strict=True)):
            left_variable, start = left.held_in(f"left{lane}")
            rise_variable, rise = (right - start).held_in(f"rise{lane}")
            ends += let(left_variable, left.expr), let(rise_variable, (right - start).expr)
            total = start * one + rise * dx
            rounded = total if dtype.is_float else xp.rounding_shift(total, 2 * FRACTION_BITS)
            stores.append(xp.store(out[lane], rounded, dtype, f"t{lane}_"))
        span_stop = Var("span_stop")
        column = load_dx, pinned(out, y + COLUMN * channels + first_lane), stores
        columns_of_span = loop(
            COLUMN, span_stop, column, start=span_start, typical_trips=len(across.lower) / len(starts)
        )
        stop = let(span_stop, _entry("span_stops", np.append(starts[1:], len(across.lower)), span))
        return scope(
            let(span_start, 0), loop(span, len(starts), ends, stop, columns_of_span, assign(span_start, span_stop))
        )

    return load_dy, let(stay_variable, (one - dy).expr), tiled(first_lane, channels, LANES, tile)
