"""Softmax along the last axis."""

import numpy as np

from tinycc.codegen.kernels.source import CALL_COST, code, linear, lines, literal, loop, total_bytes
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Softmax
from tinycc.compiler.operators.softmax import SUM_INTEGER_BITS
from tinycc.compiler.types import Array, TensorType
from tinycc.targets.kernel import Kernel, c_type


def softmax_kernels(node: Node, op: Softmax) -> list[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    length = x.shape[-1]
    vectors = x.size // length // op.banding(node.signature).rows
    tables: dict[str, Array] = {}
    if x.dtype.is_float:
        body, element_cost = _in_float(op, length), 60
    else:
        tables["powers"] = np.trim_zeros(op.exponentials(x), "b").astype(np.int32)
        body, element_cost = _in_fixed_point(output, length, len(tables["powers"])), 40
    text = loop(
        "n",
        linear(("rows", vectors)),
        f"{'float' if x.dtype.is_float else 'int32_t'} top = x0[0];",
        loop("i", length, "if (x0[i] > top) top = x0[i];", start=1),
        body,
        f"x0 += {length}, y += {length};",
    )
    return [
        Kernel(
            "softmax",
            lambda: code(text, constants=tables),
            lambda rows: CALL_COST + rows * vectors * (80 + length * element_cost),
            weight_bytes=total_bytes(tables),
            code_bytes=500,
            in_place=x.nbytes == output.nbytes,
        )
    ]


def _in_float(op: Softmax, length: int) -> str:
    shifted = "x0[i] - top" if op.beta == 1 else f"(x0[i] - top) * {literal(float(op.beta))}"
    if op.log:
        add, finish = f"total += tinycc_exp(y[i] = {shifted});", ("tinycc_log(total)", "-=")
    else:
        add, finish = f"total += y[i] = tinycc_exp({shifted});", ("1 / total", "*=")
    return lines(
        "float total = 0;",
        loop("i", length, add),
        f"total = {finish[0]};",
        loop("i", length, f"y[i] {finish[1]} total;"),
    )


def _in_fixed_point(output: TensorType, length: int, entries: int) -> str:
    power = "powers[top - x0[i]]"
    if entries < 256:
        power = f"top - x0[i] < {entries} ? {power} : 0"
    add = f"total += ((uint32_t)({power}) + {1 << SUM_INTEGER_BITS - 1}) >> {SUM_INTEGER_BITS};"
    saturate = "if (total > INT32_MAX) total = INT32_MAX;" if length >= 1 << SUM_INTEGER_BITS else ""
    result = linear("tinycc_rounding_shift(share, bits)", output.zero_point)
    return lines(
        "uint32_t total = 0;",
        loop("i", length, add, saturate),
        "const int headroom = tinycc_leading_zeros(total);",
        f"const int bits = {SUM_INTEGER_BITS + 31 - 8 * output.dtype.itemsize} - headroom;",
        "const int32_t reciprocal = tinycc_reciprocal(total << headroom);",
        loop(
            "i",
            length,
            f"const int32_t share = tinycc_high_multiply(reciprocal, {power});",
            f"y[i] = ({c_type(output.dtype)})(bits > 31 ? {output.zero_point} : tinycc_min({result}, {output.dtype.bounds[1]}));",
        ),
    )
