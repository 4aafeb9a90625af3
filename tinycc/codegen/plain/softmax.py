"""Softmax along the last axis: a pass for the maximum, one for the sum of powers, and one for the results."""

from dataclasses import dataclass, field

import numpy as np

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.kernels import plain_kernel
from tinycc.codegen.plain.scalars import Scalar, element
from tinycc.codegen.plain.temporaries import with_temporaries
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Softmax
from tinycc.compiler.operators.softmax import SUM_INTEGER_BITS
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, add_to, assign, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, maximum

_I = Var("i")


def softmax_kernels(node: Node, op: Softmax) -> list[Kernel]:
    x, output, passes = node.inputs[0].type, node.output.type, SoftmaxPasses(node, op)
    {DType.FLOAT32: passes.of_float, DType.INT8: passes.of_int8, DType.INT16: passes.of_int16}[x.dtype]()
    length, name = x.shape[-1], "log_softmax" if op.log else "softmax"
    advance = add_to(band.operand(node), length), add_to(band.result(node), length)
    body = loop(Var("vector"), ROWS * (x.size // length // op.banding(node.signature).rows), passes.body, advance)
    summary = f"Computes {name} of each {length} elements, from their distances below the greatest."
    return [plain_kernel(node, "softmax", name, summary, body, in_place=x.nbytes == output.nbytes)]


@dataclass
class SoftmaxPasses:
    """Collects in `body` the statements for one vector."""

    node: Node
    op: Softmax
    xp: Tracer = field(default_factory=Tracer)
    body: list[Body] = field(default_factory=list)

    def of_float(self) -> None:
        xp, shifted = self.xp, (self._input - self._maximum()) * self.op.beta
        kept = Scalar(band.result(self.node)[_I], DType.FLOAT32)
        if self.op.log:
            total = self._total(xp.exp(kept), first_storing=shifted)
            self._finish(kept - self._once("offset", xp.log(total)))
        else:
            total = self._total(kept, first_storing=xp.exp(shifted))
            self._finish(kept * self._once("factor", 1 / total))

    def of_int8(self) -> None:
        xp, signature, distance = self.xp, self.node.signature, self._distance()
        powers = self.op.exponentials(signature.input)
        power = xp.take(powers[: np.flatnonzero(powers)[-1] + 2], distance)
        total = self._total(((power >> SUM_INTEGER_BITS - 1) + 1) >> 1)
        if self.op.log:
            log_total = self._once("logarithm", xp.cast(self.op.log_total(xp, total, signature.input), DType.INT32))
            self._finish(self.op.log_share(xp, distance, xp.widen(log_total), signature.input))
            return
        mantissa, bits = self.op.int8_divisor(xp, total, signature)
        factor = self._once("factor", xp.maximum(xp.cast(mantissa, DType.INT32), 0))
        # One bit is left for the rounding. Past 31, nothing is left of a share either way.
        share = xp.high_multiply(factor, power) >> self._once("bits", xp.clip(bits - 1, 1, 31))
        self._finish(((share + 1) >> 1) + signature.output.zero_point)

    def of_int16(self) -> None:
        xp, x = self.xp, self.node.inputs[0].type
        kept = Scalar(band.result(self.node)[_I], DType.INT64, 0, DType.INT16.bounds[1])
        total = self._total(kept, first_storing=self.op.int16_power(xp, self._distance(), x))
        factor, bits = self.op.int16_divisor(xp, total, x)
        self._finish(xp.rounding_shift(kept * self._once("factor", factor), self._once("bits", bits)))

    @property
    def _length(self) -> int:
        return self.node.output.type.shape[-1]

    @property
    def _input(self) -> Scalar:
        return element(self.node.inputs[0].type.dtype, band.operand(self.node)[_I])

    def _maximum(self) -> Scalar:
        x, (variable, top) = band.operand(self.node), self._input.held_in("top")
        larger = runtime.larger if top.dtype.is_float else maximum
        self.body += let(variable, x[0]), loop(_I, self._length, assign(variable, larger(variable, x[_I])), start=1)
        return top

    def _distance(self) -> Scalar:
        """Of an integer below the maximum."""
        top = self._maximum()
        return Scalar(top.expr - self._input.expr, DType.INT64, 0, top.high - top.low)

    def _total(self, term: Scalar, first_storing: Scalar | None = None) -> Scalar:
        """A pass that adds up `term`, in an accumulator that cannot overflow."""
        variable, total = Scalar(term.expr, term.dtype, 0, term.high * self._length).held_in("total")
        lets, added = with_temporaries(term.expr, "term")
        stores = None if first_storing is None else self._store(first_storing)
        self.body += let(variable, 0), loop(_I, self._length, stores, lets, add_to(variable, added))
        return total if total.dtype.is_float else self.xp.widen(total)

    def _once(self, name: str, value: Scalar) -> Scalar:
        (variable, held), (lets, expr) = value.held_in(name), with_temporaries(value.expr, f"{name}_")
        self.body += lets, let(variable, expr)
        return held

    def _store(self, value: Scalar) -> Body:
        return self.xp.store(band.result(self.node)[_I], value, self.node.output.type.dtype)

    def _finish(self, result: Scalar) -> None:
        if not result.dtype.is_float:
            result = self.xp.clip(result, *self.node.output.type.dtype.bounds)
        self.body.append(loop(_I, self._length, self._store(result)))
