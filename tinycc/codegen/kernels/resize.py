"""Scaling an image, from tables of where each output row and column samples it."""

import math
from itertools import product

import numpy as np

from tinycc.codegen.kernels.copies import WORD, Copy, View
from tinycc.codegen.kernels.expressions import Expr, render
from tinycc.codegen.kernels.source import CALL_COST, code, linear, loop, narrowest, total_bytes
from tinycc.codegen.kernels.tracing import CNamespace
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.resize import FRACTION_BITS, Samples
from tinycc.compiler.types import DType, TensorType
from tinycc.targets.c_text import lines
from tinycc.targets.kernel import Kernel, c_type


def resize_kernels(node: Node, op: Resize) -> list[Kernel]:
    x, banding = node.inputs[0].type, op.banding(node.signature)
    (batch, height, width, channels), kind = x.shape, c_type(x.dtype)
    down, across = op.samples(0, x), op.samples(1, x)
    tables = {"above": narrowest(down.lower), "before": narrowest(across.lower)}
    if op.kind == "nearest":
        alignment = math.gcd(channels * x.dtype.itemsize, WORD)
        copy = Copy((channels,), x.dtype.itemsize, View("y", (1,), 0, alignment), View("from", (1,), 0, alignment))
        pixel = lines(f"const {kind} *from = upper + {linear(('before[column]', channels))};", copy.text())
        pixel_cost = copy.cost() + 5
    else:
        tables |= {"below": narrowest(down.upper), "after": narrowest(across.upper)}
        for name, samples in (("down", down), ("across", across)):
            tables[name] = samples.weight.astype(np.float32) if x.dtype.is_float else narrowest(samples.weight)
        pixel, element_cost = _interpolate(x, down, across)
        pixel_cost = 30 + channels * element_cost

    window, per_row = banding.windows[0], op.size[0] // banding.rows
    first = f"tinycc_max({linear('row', -window.pad)}, 0)" if window else "0"
    sources = [
        f"const {kind} *{name} = x0 + {linear((f'{table}[r] - first', width * channels))};"
        for name, table in (("upper", "above"), ("lower", "below"))
        if table in tables
    ]
    columns = loop("column", op.size[1], pixel, f"y += {channels};")
    image = loop("r", linear(("row + rows", per_row)), sources, columns, start=linear(("row", per_row)))
    images = loop("n", batch, image, f"x0 += {height * width * channels};") if batch > 1 else image
    row_cost = batch * per_row * op.size[1] * pixel_cost
    return [
        Kernel(
            op.kind,
            lambda: code(f"const int first = {first};", images, constants=tables),
            lambda rows: CALL_COST + rows * row_cost,
            weight_bytes=total_bytes(tables),
        )
    ]


def _interpolate(x: TensorType, down: Samples, across: Samples) -> tuple[str, float]:
    """One pixel from its four neighbours, and the cost of each of its channels."""
    xp, channels, kind = CNamespace(), x.shape[3], "float" if x.dtype.is_float else "int32_t"
    one = 1 if x.dtype.is_float else 1 << FRACTION_BITS
    # At an edge, where the two neighbours are one pixel, a weight can lie outside [0, 1].
    reach = math.prod(int(np.abs(s.weight).max() + np.abs(one - s.weight).max()) for s in (down, across))
    statements, total = [f"const {kind} dy = down[r], dx = across[column];"], []
    for n, ((line, dy), (side, dx)) in enumerate(
        product((("upper", f"({one} - dy)"), ("lower", "dy")), (("before", f"({one} - dx)"), ("after", "dx")))
    ):
        statements.append(f"const {c_type(x.dtype)} *a{n} = {linear(line, (f'{side}[column]', channels))};")
        statements.append(f"const {kind} w{n} = {dy} * {dx};")
        total.append(f"a{n}[c] * w{n}")
    if x.dtype.is_float:
        value = Expr.of(DType.FLOAT32, " + ".join(total), cost=8)
    else:
        reach *= max(map(abs, x.dtype.bounds))
        text = " + ".join(term if reach < 1 << 31 else f"(int64_t){term}" for term in total)
        blend = Expr(text, (), DType.INT64, -reach, reach, 8)
        value = xp.rounding_shift(blend, 2 * FRACTION_BITS)
    result = render(xp.stored(value, x.dtype))
    return lines(statements, loop("c", channels, result.assigned("y[c]"))), result.cost + 5
