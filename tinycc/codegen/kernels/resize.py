"""Scaling an image, from tables of where each output row and column samples it."""

import math

import numpy as np

from tinycc.codegen.kernels.copies import WORD, Copy, View
from tinycc.codegen.kernels.expressions import Expr, render
from tinycc.codegen.kernels.source import CALL_COST, code, linear, lines, loop, narrowest, total_bytes
from tinycc.codegen.kernels.tracing import CNamespace
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.resize import FRACTION_BITS, Samples
from tinycc.compiler.types import DType, TensorType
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
        pixel_cost = 12 + channels * element_cost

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
    """One pixel, and the cost of each of its channels."""
    xp, channels = CNamespace(), x.shape[3]

    def blend(first: Expr, second: Expr, name: str, samples: Samples) -> Expr:
        if x.dtype.is_float:
            weight = Expr.of(DType.FLOAT32, name)
            return first * (1 - weight) + second * weight
        weight = Expr(name, (), DType.INT64, int(samples.weight.min()), int(samples.weight.max()) + 1, 0)
        return xp.widen(first) * (1 << FRACTION_BITS) + (xp.widen(second) - first) * weight

    left, right = (
        blend(Expr.of(x.dtype, f"upper[{side} + c]"), Expr.of(x.dtype, f"lower[{side} + c]"), "dy", down)
        for side in ("left", "right")
    )
    value = blend(left, right, "dx", across)
    result = render(xp.stored(value if x.dtype.is_float else xp.rounding_shift(value, 2 * FRACTION_BITS), x.dtype))
    text = lines(
        f"const int left = {linear(('before[column]', channels))}, right = {linear(('after[column]', channels))};",
        f"const {'float' if x.dtype.is_float else 'int32_t'} dy = down[r], dx = across[column];",
        loop("c", channels, result.statements, f"y[c] = {result.text};"),
    )
    return text, result.cost + 3
