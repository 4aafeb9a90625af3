"""Operators that move elements, as strided copies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.codegen.kernels.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    Index,
    broadcast_strides,
    code,
    linear,
    loop,
    merged_axes,
    nest,
    position,
    strides_of,
    times,
    total_bytes,
)
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Broadcast, Concat, Gather, Pad, Slice, Transpose
from tinycc.compiler.operators.base import row_axis, split_at_axis
from tinycc.compiler.types import Array, Shape
from tinycc.targets.c_text import block, lines
from tinycc.targets.kernel import Kernel, c_type

WORD = 4
MOST_UNROLLED = 12
SHORTEST_MOVE = 128
"""Shorter runs of bytes are faster in a loop of their own."""


@dataclass(frozen=True)
class View:
    """Elements of the tensor at `pointer`, which is a multiple of `alignment` bytes."""

    pointer: str
    strides: Sequence[int]
    offset: int = 0
    alignment: int = WORD


@dataclass(frozen=True)
class Copy:
    """The elements of `shape` from one view to another. Axis `banded` runs over the band's rows."""

    shape: Shape
    itemsize: int
    to: View
    source: View
    banded: int | None = None

    @cached_property
    def _loops(self) -> tuple[list[Axis], Axis]:
        """The outer loops, and the innermost."""
        *outer, inner = merged_axes(self.shape, (self.to.strides, self.source.strides), self.banded) or [
            Axis(1, (1, 1))
        ]
        return outer, inner

    @property
    def _calls_move(self) -> bool:
        _, inner = self._loops
        return inner.strides == (1, 1) and (inner.banded or inner.count * self.itemsize >= SHORTEST_MOVE)

    @cached_property
    def _step(self) -> int:
        """The elements that move together: a word's worth if every run is whole aligned words."""
        outer, inner = self._loops
        steps = [inner.count, self.to.offset, self.source.offset, *(step for axis in outer for step in axis.strides)]
        aligned = math.gcd(self.to.alignment, self.source.alignment, math.gcd(*steps) * self.itemsize) == WORD
        return max(WORD // self.itemsize, 1) if aligned and inner.strides == (1, 1) else 1

    @property
    def _per_trip(self) -> int:
        units = self._loops[1].count // self._step
        return units if units <= MOST_UNROLLED else math.gcd(units, 4)

    def text(self) -> str:
        if 0 in self.shape:
            return ""
        (outer, inner), views = self._loops, (self.to, self.source)

        def places(*along: Index) -> list[str]:
            terms = [[position(outer, n), *(times(x, inner.strides[n]) for x in along)] for n in (0, 1)]
            return [f"{view.pointer}[{linear(*terms[n], view.offset)}]" for n, view in enumerate(views)]

        if self._calls_move:
            size = replace(inner, count=inner.count * self.itemsize).stop
            return nest(outer, "tinycc_move(&{}, &{}, {});".format(*places(), size))
        form, span = "tinycc_copy_word(&{}, &{});" if self._step > 1 else "{} = {};", self._per_trip * self._step
        offsets = range(0, span, self._step)
        if span == inner.count and not inner.banded:
            return nest(outer, (form.format(*places(offset)) for offset in offsets))
        return nest(outer, loop("k", inner.stop, (form.format(*places("k", x)) for x in offsets), step=span))

    def cost(self) -> float:
        """For one row."""
        if 0 in self.shape:
            return 0
        outer, inner = self._loops
        units = inner.count / self._step
        each = 25 + units * 2.5 if self._calls_move else LOOP_COST + units * (2 + (LOOP_COST + 1) / self._per_trip)
        return each * math.prod(axis.count for axis in outer)


def _row_alignment(nbytes: int, rows: int) -> int:
    return math.gcd(nbytes // rows, WORD) if rows > 1 else WORD


def _operand(node: Node, index: int, strides: Sequence[int], offset: int = 0) -> View:
    window = node.op.banding(node.signature).windows[index]
    alignment = _row_alignment(node.inputs[index].type.nbytes, window.rows if window else 1)
    return View(f"x{index}", strides, offset, alignment)


def _result(node: Node, offset: int = 0) -> View:
    output = node.output.type
    return View("y", strides_of(output.shape), offset, _row_alignment(output.nbytes, _rows(node)))


def _rows(node: Node) -> int:
    return node.op.banding(node.signature).rows


def _kernel(node: Node, text: str, row_cost: float, constants: dict[str, Array] | None = None) -> list[Kernel]:
    stored = sum(value.type.nbytes for value in node.inputs if value.is_constant) + total_bytes(constants or {})
    size = 40 + 16 * text.count("\n")
    return [Kernel("copy", lambda: code(text, constants=constants), lambda n: CALL_COST + n * row_cost, stored, size)]


def _whole_result(node: Node, source: View, banded: int | None) -> list[Kernel]:
    output = node.output.type
    copy = Copy(output.shape, output.dtype.itemsize, _result(node), source, banded if _rows(node) > 1 else None)
    return _kernel(node, copy.text(), copy.cost())


def transpose_kernels(node: Node, op: Transpose) -> list[Kernel]:
    strides = strides_of(node.inputs[0].type.shape)
    source = _operand(node, 0, [strides[axis] for axis in op.permutation])
    return _whole_result(node, source, row_axis(node.output.type.shape))


def slice_kernels(node: Node, op: Slice) -> list[Kernel]:
    shape = node.inputs[0].type.shape
    banded = row_axis(shape) if op.banding(node.signature).windows[0] else None
    strides = strides_of(shape)
    offset = sum(op.starts[axis] * stride for axis, stride in enumerate(strides) if axis != banded)
    source = _operand(node, 0, [stride * step for stride, step in zip(strides, op.steps, strict=True)], offset)
    return _whole_result(node, source, banded)


def broadcast_kernels(node: Node, op: Broadcast) -> list[Kernel]:
    return _whole_result(node, _operand(node, 0, broadcast_strides(node.inputs[0].type.shape, len(op.shape))), None)


def concat_kernels(node: Node, op: Concat) -> list[Kernel]:
    output, copies, start = node.output.type, [], 0
    banded = row_axis(output.shape[: op.axis + 1])
    for index, value in enumerate(node.inputs):
        shape = value.type.shape
        to = _result(node, start * strides_of(output.shape)[op.axis])
        copies.append(Copy(shape, output.dtype.itemsize, to, _operand(node, index, strides_of(shape)), banded))
        start += shape[op.axis]
    return _kernel(node, lines(map(Copy.text, copies)), sum(map(Copy.cost, copies)))


def pad_kernels(node: Node, op: Pad) -> list[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    axis = row_axis(output.shape) if op.banding(node.signature).windows[0] else None
    if axis is None:
        copies = _padded(op, x.shape, op.pads, _result(node), _operand(node, 0, strides_of(x.shape)), x.dtype.itemsize)
        text = lines(map(Copy.text, copies))
    else:
        shape, row_shape = x.shape[axis + 1 :], output.shape[axis + 1 :]
        to = replace(_result(node), strides=strides_of(row_shape))
        copies = _padded(op, shape, op.pads[axis + 1 :], to, _operand(node, 0, strides_of(shape)), x.dtype.itemsize)
        text = lines(map(Copy.text, copies), f"x0 += {math.prod(shape)};")
        if any(op.pads[axis]):
            inside = block(f"if ((unsigned)({linear('r', -op.pads[axis][0])}) < {x.shape[axis]})", text)
            text = block(f"{inside} else", _fill(row_shape, to, x.dtype.itemsize))
        text = loop("r", "row + rows", text, f"y += {math.prod(row_shape)};", start="row")
    fill = np.pad(np.zeros(0, x.dtype.numpy), (0, max(WORD // x.dtype.itemsize, 1)), constant_values=op.fill)
    return _kernel(node, text, sum(map(Copy.cost, copies)), {"fill": fill} if "fill" in text else None)


def _fill_copy(shape: Shape, to: View, itemsize: int) -> Copy:
    """From `fill`, which is a word of the same element, or one element if that is larger."""
    step = max(WORD // itemsize, 1)
    if not shape or shape[-1] % step:
        return Copy(shape, itemsize, to, View("fill", [0] * len(shape)))
    by_word = replace(to, strides=[*to.strides[:-1], step, 1])
    return Copy((*shape[:-1], shape[-1] // step, step), itemsize, by_word, View("fill", [*[0] * len(shape), 1]))


def _fill(shape: Shape, to: View, itemsize: int) -> str:
    return _fill_copy(shape, to, itemsize).text()


def _padded(op: Pad, shape: Shape, pads: Sequence[tuple[int, int]], to: View, x: View, itemsize: int) -> list[Copy]:
    """The centre, and then the borders of each axis from the last, which extend all that is already there."""
    corner = sum(before * stride for (before, _), stride in zip(pads, to.strides, strict=True))
    copies, extents = [Copy(shape, itemsize, replace(to, offset=corner), x)], list(shape)
    for axis in reversed(range(len(shape))):
        (before, after), length, stride = pads[axis], shape[axis], to.strides[axis]
        corner -= before * stride
        gap = int(op.mode == "reflect")
        mirrored = (before - 1 + gap, length - 1 - gap) if op.mode != "edge" else (0, length - 1)
        for start, count, first in zip((0, before + length), (before, after), mirrored, strict=True):
            border = (*extents[:axis], count, *extents[axis + 1 :])
            target = replace(to, offset=corner + start * stride)
            strides = [*to.strides[:axis], 0 if op.mode == "edge" else -stride, *to.strides[axis + 1 :]]
            source = replace(to, strides=strides, offset=corner + (before + first) * stride)
            if count and op.mode == "constant":
                copies.append(_fill_copy(border, target, itemsize))
            elif count:
                copies.append(Copy(border, itemsize, target, source))
        extents[axis] += before + after
    return copies


def gather_kernels(node: Node, op: Gather) -> list[Kernel]:
    x, indices = (value.type for value in node.inputs)
    outer, length, inner = split_at_axis(x.shape, op.axis)
    alignment = math.gcd(inner * x.dtype.itemsize, WORD)
    to, source = View("to", (indices.size * inner, 1), 0, alignment), View("from", (length * inner, 1), 0, alignment)
    copy = Copy((outer, inner), x.dtype.itemsize, to, source)
    pointer = f"{c_type(x.dtype)} *"
    text = loop(
        "n",
        indices.size,
        f"const {c_type(indices.dtype)} index = x1[n] < 0 ? x1[n] + {length} : x1[n];",
        f"const int nearest = index < 0 ? 0 : index >= {length} ? {length - 1} : (int)index;",
        f"const {pointer}from = x0 + {linear(('nearest', inner))};",
        f"{pointer}to = y + {linear(('n', inner))};",
        copy.text(),
    )
    return _kernel(node, text, indices.size * (10 + copy.cost()))
