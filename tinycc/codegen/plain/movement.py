"""Operators that move elements, as strided copies."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinycc.codegen.plain.copies import WORD, Copy, View
from tinycc.codegen.plain.source import CALL_COST, broadcast_strides, code, linear, loop, strides_of, total_bytes
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Broadcast, Concat, Gather, Pad, Slice, Transpose
from tinycc.compiler.operators.base import row_axis, split_at_axis
from tinycc.compiler.types import Array, Shape
from tinycc.kernel.contract import Kernel, c_type
from tinycc.targets.c_text import block, lines

INDEX_COST = 10
"""Of reading one of a gather's indices and holding it in range."""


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


def _kernel(
    node: Node, text: str, copies: Sequence[Copy], row_cost: float, constants: dict[str, Array] | None = None
) -> Kernel:
    return Kernel(
        "copy",
        lambda: code(text, constants=constants),
        lambda rows: CALL_COST + rows * row_cost,
        weight_bytes=sum(value.type.nbytes for value in node.inputs if value.is_constant)
        + total_bytes(constants or {}),
        code_bytes=sum(copy.code_bytes() for copy in copies),
    )


def _in_turn(node: Node, copies: Sequence[Copy]) -> list[Kernel]:
    return [_kernel(node, lines(map(Copy.text, copies)), copies, sum(map(Copy.cost, copies)))]


def _whole_result(node: Node, source: View, banded: int | None) -> list[Kernel]:
    output = node.output.type
    copy = Copy(output.shape, output.dtype.itemsize, _result(node), source, banded if _rows(node) > 1 else None)
    return _in_turn(node, [copy])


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
    return _in_turn(node, copies)


def pad_kernels(node: Node, op: Pad) -> list[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    axis = row_axis(output.shape) if op.banding(node.signature).windows[0] else None
    within = slice(0 if axis is None else axis + 1, None)
    shape, padded_shape, itemsize = x.shape[within], output.shape[within], x.dtype.itemsize
    to = replace(_result(node), strides=strides_of(padded_shape))
    copies = _padded(op, shape, op.pads[within], to, _operand(node, 0, strides_of(shape)), itemsize)
    text, row_cost = lines(map(Copy.text, copies)), sum(map(Copy.cost, copies))
    if axis is not None:
        text = lines(text, f"x0 += {math.prod(shape)};")
        if any(op.pads[axis]):
            copies.append(blank_row := _fill(padded_shape, to, itemsize))
            inside = block(f"if ((unsigned)({linear('r', -op.pads[axis][0])}) < {x.shape[axis]})", text)
            text = block(f"{inside} else", blank_row.text())
        text = loop("r", "row + rows", text, f"y += {math.prod(padded_shape)};", start="row")
    fill = np.full(max(WORD // itemsize, 1), op.fill).astype(x.dtype.numpy)
    return [_kernel(node, text, copies, row_cost, {"fill": fill} if "fill" in text else None)]


def _fill(shape: Shape, to: View, itemsize: int) -> Copy:
    """From `fill`, which is a word of the same element, or one element if that is larger."""
    if not shape:
        return Copy(shape, itemsize, to, View("fill", []))
    step = math.gcd(max(WORD // itemsize, 1), shape[-1])
    by_step = replace(to, strides=[*to.strides[:-1], step, 1])
    return Copy((*shape[:-1], shape[-1] // step, step), itemsize, by_step, View("fill", [*[0] * len(shape), 1]))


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
                copies.append(_fill(border, target, itemsize))
            elif count:
                copies.append(Copy(border, itemsize, target, source))
        extents[axis] += before + after
    return copies


def gather_kernels(node: Node, op: Gather) -> list[Kernel]:
    x, indices = (value.type for value in node.inputs)
    outer, length, inner = split_at_axis(x.shape, op.axis)
    alignment = math.gcd(inner * x.dtype.itemsize, WORD)
    to, source = View("out", (indices.size * inner, 1), 0, alignment), View("in", (length * inner, 1), 0, alignment)
    copy, kind = Copy((outer, inner), x.dtype.itemsize, to, source), c_type(x.dtype)
    text = loop(
        "n",
        indices.size,
        f"const {c_type(indices.dtype)} index = x1[n] < 0 ? x1[n] + {length} : x1[n];",
        f"const int nearest = index < 0 ? 0 : index >= {length} ? {length - 1} : (int)index;",
        f"const {kind} *in = x0 + {linear(('nearest', inner))};",
        f"{kind} *out = y + {linear(('n', inner))};",
        copy.text(),
    )
    return [_kernel(node, text, [copy], indices.size * (INDEX_COST + copy.cost()))]
