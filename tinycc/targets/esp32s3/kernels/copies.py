"""Concatenations, slices and pads that copy runs of bytes."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Concat, Pad, Slice
from tinycc.compiler.operators.base import row_axis, split_at_axis
from tinycc.kernel.band import ROWS, constant, operand, result
from tinycc.kernel.build import Body, call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Operand
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8
from tinycc.targets.esp32s3.guard import PIE_GUARD
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, PRICES, Piece, aligned_to, emit
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import even_unroll

MOST_UNROLLED = 4
MOST_FILL_BYTES = 256
"""Padding is copied from flash."""


def concat_kernels(node: Node, op: Concat) -> Iterator[Kernel]:
    y, output, start = result(node, LANES), node.output.type, 0
    runs, copies = split_at_axis(output.shape, op.axis)[0], list[Body]()
    if not output.size:
        return
    for index, value in enumerate(node.inputs):
        length, count = value.type.nbytes // runs, ROWS * (runs // op.banding(node.signature).rows)
        copies.append(_copy(y, start, output.nbytes // runs, operand(node, index, LANES), 0, length, length, count))
        start += length
    yield _kernel(node, "concatenate", copies)


def slice_kernels(node: Node, op: Slice) -> Iterator[Kernel]:
    """For one that takes whole rows, or part of one axis within them."""
    type, first = node.inputs[0].type, row_axis(node.inputs[0].type.shape)
    cut = [axis for axis, length in enumerate(op.shape) if length != type.shape[axis] and axis != first]
    if first is None or len(cut) > 1 or set(op.steps) != {1} or not node.output.type.size:
        return
    axis = cut[0] if cut else first + 1
    runs, unit = math.prod(type.shape[first + 1 : axis]), math.prod(type.shape[axis + 1 :]) * type.dtype.itemsize
    length, x = op.shape[axis] * unit, operand(node, 0, LANES)
    copy = _copy(
        result(node, LANES), 0, length, x, op.starts[axis] * unit, type.shape[axis] * unit, length, ROWS * runs
    )
    yield _kernel(node, "slice", copy)


def pad_kernels(node: Node, op: Pad) -> Iterator[Kernel]:
    """For one that lengthens a single axis within the rows, as to add channels."""
    type, output = node.inputs[0].type, node.output.type
    axis, *others = [axis for axis, pads in enumerate(op.pads) if any(pads)] or [0]
    first = row_axis(output.shape)
    if op.mode != "constant" or others or first is None or axis <= first or not type.size:
        return
    runs, _, unit = split_at_axis(type.shape, axis)
    before, after, length = (count * unit * type.dtype.itemsize for count in (*op.pads[axis], type.shape[axis]))
    if max(before, after) > MOST_FILL_BYTES:
        return
    fill = constant("fill", np.full(max(op.pads[axis]) * unit, op.fill).astype(type.dtype.numpy), LANES)
    y, step, count = result(node, LANES), output.nbytes // runs, ROWS * (runs // output.shape[first])
    parts = (0, fill, 0, before), (before, operand(node, 0, LANES), length, length), (before + length, fill, 0, after)
    yield _kernel(node, "pad", [_copy(y, to, step, x, 0, x_step, size, count) for to, x, x_step, size in parts])


def _kernel(node: Node, name: str, body: Body) -> Kernel:
    driver = function(name, "Copies runs of bytes, 16 at a time.", body)
    return Kernel.of(driver, node, PRICES, "copied in vectors", guard=PIE_GUARD)


def _copy(y: Buffer, to: int, to_step: int, x: Buffer, start: int, step: int, length: int, count: Operand) -> Body:
    """`count` runs of `length` bytes."""
    if not length:
        return None
    alignments = aligned_to(y.alignment, to, to_step), aligned_to(x.alignment, start, step)
    return call(_copier(length, to_step, step, *alignments), y.viewed_as(INT8) + to, x.viewed_as(INT8) + start, count)


@cache
def _copier(length: int, to_step: int, step: int, to_alignment: int, alignment: int) -> Assembly:
    asm = Builder(core(), "int8_t *y, const int8_t *x, int count", may_alias=False)
    done = (length - 1) // LANES * LANES
    first, last = Piece(min(length, LANES), alignment), Piece(length - done, alignment)

    def move(piece: Piece, onward: int, to_onward: int) -> None:
        emit(
            asm, [*piece.load("q_x", "x", onward), *Piece(piece.size, to_alignment).store("q_x", "y", f"={to_onward}")]
        )

    asm.add("x", "x", first.lead)
    for _ in asm.count_down("count"):
        for _ in asm.repeat(done // LANES, even_unroll(done // LANES, MOST_UNROLLED) or 1):
            move(first, LANES + first.lead, LANES)
        asm.add("x", "x", last.lead - first.lead)
        move(last, step - done + first.lead, to_step - done)
    return asm.finish("copy_runs", f"Copies `count` runs of {length} bytes.")
