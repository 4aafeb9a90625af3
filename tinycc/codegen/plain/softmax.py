"""Softmax along the last axis: a pass for the maximum, one for the sum of powers, and one for the results."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.rendering import render
from tinycc.codegen.plain.source import CALL_COST, LOOP_COST, code, linear, loop, total_bytes
from tinycc.codegen.plain.tracing import CNamespace
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Signature, Softmax
from tinycc.compiler.operators.softmax import SUM_INTEGER_BITS
from tinycc.compiler.types import DType, TensorType
from tinycc.kernel.contract import Kernel, c_type
from tinycc.targets.c_text import block


class Assignment(NamedTuple):
    target: str
    value: Expr
    operator: str = "="


@dataclass
class Passes:
    """The code for one vector, whose maximum is in `top`."""

    op: Softmax
    input: TensorType
    output: TensorType
    xp: CNamespace = field(default_factory=CNamespace)
    statements: list[str] = field(default_factory=list)
    cost: float = 0
    code_bytes: int = 100

    def _assign(self, assignment: Assignment, prefix: str, times: int) -> str:
        result = render(assignment.value, prefix)
        self.cost += (result.cost + 1) * times
        self.code_bytes += int(4 * result.cost)
        return result.assigned(assignment.target, assignment.operator)

    def each(self, *assignments: Assignment) -> None:
        """A pass over the vector."""
        length = self.input.shape[-1]
        self.cost += length * LOOP_COST
        body = [self._assign(assignment, f"t{n}_", length) for n, assignment in enumerate(assignments)]
        self.statements.append(loop("i", length, body))

    def once(self, name: str, value: Expr) -> Expr:
        assignment = self._assign(Assignment(name, value), "t", times=1)
        self.statements += [f"{c_type(value.storage)} {name};", block("", assignment)]
        return value.named(name)

    def total(self, term: Expr, *before: Assignment) -> Expr:
        """The sum of `term` over the vector."""
        if term.dtype.is_float:
            self.statements.append("float total = 0;")
            self.each(*before, Assignment("total", term, "+="))
            return Expr.of(DType.FLOAT32, "total")
        total = Expr("total", (), DType.INT64, 0, term.high * self.input.shape[-1], 0)
        self.statements.append(f"{c_type(total.storage)} total = 0;")
        self.each(*before, Assignment("total", term, "+="))
        return total

    def finish(self, result: Expr) -> None:
        result = result if result.dtype.is_float else self.xp.clip(result, *self.output.dtype.bounds)
        self.each(Assignment("y[i]", self.xp.stored(result, self.output.dtype)))

    @property
    def distance(self) -> Expr:
        low, high = self.input.dtype.bounds
        return Expr("top - x0[i]", (), DType.INT64, 0, high - low, 2)

    def of_float(self) -> None:
        shifted = Expr.of(DType.FLOAT32, "x0[i] - top", cost=2) * self.op.beta
        kept = Expr.of(DType.FLOAT32, "y[i]")
        if self.op.log:
            total = self.total(self.xp.exp(kept), Assignment("y[i]", shifted))
            self.finish(kept - self.once("offset", self.xp.log(total)))
        else:
            total = self.total(kept, Assignment("y[i]", self.xp.exp(shifted)))
            self.finish(kept * self.once("factor", 1 / total))

    def of_int8(self) -> None:
        xp, powers = self.xp, self.op.exponentials(self.input)
        power = xp.take(powers[: np.flatnonzero(powers)[-1] + 2], self.distance)
        total = self.total(((power >> SUM_INTEGER_BITS - 1) + 1) >> 1)
        if self.op.log:
            log_total = self.once("logarithm", xp.cast(self.op.log_total(xp, total, self.input), DType.INT32))
            self.finish(self.op.log_share(xp, self.distance, xp.widen(log_total), self.input))
            return
        mantissa, bits = self.op.int8_divisor(xp, total, Signature((self.input,), (self.output,)))
        factor = self.once("factor", xp.maximum(xp.cast(mantissa, DType.INT32), 0))
        # One bit is left for the rounding. Past 31, nothing is left of a share either way.
        share = xp.high_multiply(factor, power) >> self.once("bits", xp.clip(bits - 1, 1, 31))
        self.finish(((share + 1) >> 1) + self.output.zero_point)

    def of_int16(self) -> None:
        power = self.xp.stored(self.op.int16_power(self.xp, self.distance, self.input), DType.INT16)
        kept = Expr("y[i]", (), DType.INT64, 0, DType.INT16.bounds[1])
        factor, bits = self.op.int16_divisor(self.xp, self.total(kept, Assignment("y[i]", power)), self.input)
        self.finish(self.xp.rounding_shift(kept * self.once("factor", factor), self.once("bits", bits)))


def softmax_kernels(node: Node, op: Softmax) -> list[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    length, passes = x.shape[-1], Passes(op, x, output)
    {DType.FLOAT32: passes.of_float, DType.INT8: passes.of_int8, DType.INT16: passes.of_int16}[x.dtype]()
    vectors = x.size // length // op.banding(node.signature).rows
    text = loop(
        "n",
        linear(("rows", vectors)),
        f"{'float' if x.dtype.is_float else 'int32_t'} top = x0[0];",
        loop("i", length, f"top = tinycc_{'larger' if x.dtype.is_float else 'max'}(top, x0[i]);", start=1),
        passes.statements,
        f"x0 += {length}, y += {length};",
    )
    return [
        Kernel(
            "softmax",
            lambda: code(text, constants=passes.xp.tables),
            lambda rows: CALL_COST + rows * vectors * (passes.cost + 5 * length),
            weight_bytes=total_bytes(passes.xp.tables),
            code_bytes=passes.code_bytes,
            in_place=x.nbytes == output.nbytes,
        )
    ]
