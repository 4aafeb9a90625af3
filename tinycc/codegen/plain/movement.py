"""Operators that move elements, as strided copies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinycc.codegen.plain.copies import View, copy
from tinycc.codegen.plain.kernels import plain_kernel
from tinycc.codegen.plain.scalars import element
from tinycc.codegen.plain.strides import broadcast_strides, strides_of
from tinycc.codegen.plain.temporaries import with_temporaries
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Broadcast, Concat, Gather, Pad, Slice, Transpose
from tinycc.compiler.operators.base import row_axis, split_at_axis
from tinycc.compiler.types import Shape
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, add_to, let, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Var
from tinycc.kernel.types import WORD
from tinycc.targets.drivers.geometry import within


def _kernels(node: Node, summary: str, *body: Body) -> list[Kernel]:
    return [plain_kernel(node, "copy", node.op.mnemonic, summary, *body)]


def _result(node: Node, offset: int = 0) -> View:
    return View.of(band.result(node), strides_of(node.output.type.shape), offset)


def _whole_result(
    node: Node, summary: str, strides: Sequence[int], banded: int | None, offset: int = 0
) -> list[Kernel]:
    """One copy, from the first operand read with those strides."""
    if node.op.banding(node.signature).rows == 1:
        banded = None
    source = View.of(band.operand(node), strides, offset)
    return _kernels(node, summary, copy(node.output.type.shape, _result(node), source, banded))


def transpose_kernels(node: Node, op: Transpose) -> list[Kernel]:
    strides = strides_of(node.inputs[0].type.shape)
    summary, banded = f"Puts the axes in the order {op.permutation}.", row_axis(node.output.type.shape)
    return _whole_result(node, summary, [strides[axis] for axis in op.permutation], banded)


def slice_kernels(node: Node, op: Slice) -> list[Kernel]:
    shape = node.inputs[0].type.shape
    banded, strides = row_axis(shape) if op.banding(node.signature).windows[0] else None, strides_of(shape)
    offset = sum(op.starts[axis] * stride for axis, stride in enumerate(strides) if axis != banded)
    steps = [stride * step for stride, step in zip(strides, op.steps, strict=True)]
    return _whole_result(node, f"Copies the part of {shape} that starts at {op.starts}.", steps, banded, offset)


def broadcast_kernels(node: Node, op: Broadcast) -> list[Kernel]:
    shape = node.inputs[0].type.shape
    return _whole_result(node, f"Repeats {shape} to fill {op.shape}.", broadcast_strides(shape, len(op.shape)), None)


def concat_kernels(node: Node, op: Concat) -> list[Kernel]:
    output, copies, start = node.output.type, [], 0
    banded = row_axis(output.shape[: op.axis + 1])
    for number, value in enumerate(node.inputs):
        shape, to = value.type.shape, _result(node, start * strides_of(output.shape)[op.axis])
        copies.append(copy(shape, to, View.of(band.operand(node, number), strides_of(shape)), banded))
        start += shape[op.axis]
    return _kernels(node, f"Joins {len(node.inputs)} tensors along axis {op.axis}.", copies)


def pad_kernels(node: Node, op: Pad) -> list[Kernel]:
    x, y, type = band.operand(node), band.result(node), node.inputs[0].type
    axis = row_axis(node.output.type.shape) if op.banding(node.signature).windows[0] else None
    in_row = slice(0 if axis is None else axis + 1, None)
    shape, padded_shape = type.shape[in_row], node.output.type.shape[in_row]
    fill = band.constant(
        "fill", np.full(max(WORD.itemsize // type.dtype.itemsize, 1), op.fill).astype(type.dtype.numpy)
    )
    to, summary = View.of(y, strides_of(padded_shape)), f"Adds the {op.mode} padding {op.pads}."
    copies = _padded(op.mode, shape, op.pads[in_row], to, View.of(x, strides_of(shape)), fill)
    if axis is None:
        return _kernels(node, summary, copies)
    line = Var("line")
    stored: Body = copies, add_to(x, math.prod(shape))
    if any(op.pads[axis]):
        stored = when(
            within(line - op.pads[axis][0], type.shape[axis]), stored, otherwise=_fill(padded_shape, to, fill)
        )
    return _kernels(node, summary, loop(line, ROW + ROWS, stored, add_to(y, math.prod(padded_shape)), start=ROW))


def _fill(shape: Shape, to: View, fill: Buffer) -> Body:
    """`fill` holds a word of the same element, or one element if that is larger."""
    if not shape:
        return copy(shape, to, View.of(fill, []))
    step = math.gcd(fill.nbytes // fill.type.pointee.itemsize, shape[-1])
    by_step = replace(to, strides=[*to.strides[:-1], step, 1])
    return copy((*shape[:-1], shape[-1] // step, step), by_step, View.of(fill, [*[0] * len(shape), 1]))


def _padded(
    mode: str, shape: Shape, pads: Sequence[tuple[int, int]], to: View, x: View, fill: Buffer
) -> Iterator[Body]:
    """The centre, and then the borders of each axis from the last, which extend all that is already there."""
    corner, extents = sum(before * stride for (before, _), stride in zip(pads, to.strides, strict=True)), list(shape)
    yield copy(shape, replace(to, offset=corner), x)
    for axis in reversed(range(len(shape))):
        (before, after), length, stride = pads[axis], shape[axis], to.strides[axis]
        corner -= before * stride
        gap = int(mode == "reflect")
        mirrored = (before - 1 + gap, length - 1 - gap) if mode != "edge" else (0, length - 1)
        for start, count, first in zip((0, before + length), (before, after), mirrored, strict=True):
            border = (*extents[:axis], count, *extents[axis + 1 :])
            target = replace(to, offset=corner + start * stride)
            strides = [*to.strides[:axis], 0 if mode == "edge" else -stride, *to.strides[axis + 1 :]]
            source = replace(to, strides=strides, offset=corner + (before + first) * stride)
            yield _fill(border, target, fill) if mode == "constant" else copy(border, target, source)
        extents[axis] += before + after


def gather_kernels(node: Node, op: Gather) -> list[Kernel]:
    (x, indices), xp = node.signature.inputs, Tracer()
    outer, length, inner = split_at_axis(x.shape, op.axis)
    n, nearest, alignment = Var("n"), Var("nearest"), math.gcd(inner * x.dtype.itemsize, WORD.itemsize)
    index = element(indices.dtype, band.operand(node, 1)[n])
    lets, held = with_temporaries(xp.clip(xp.where(index < 0, index + length, index), 0, length - 1).expr, "index")
    to = View(band.result(node) + n * inner, alignment, (indices.size * inner, 1))
    source = View(band.operand(node) + nearest * inner, alignment, (length * inner, 1))
    summary = "Copies the slices that x1 names. A negative index counts from the end, and any beyond takes the nearest."
    return _kernels(node, summary, loop(n, indices.size, lets, let(nearest, held), copy((outer, inner), to, source)))
