"""Softmax along the last axis: a pass for the maximum, one for the sum of powers, and one for the results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinycc.codegen.plain import numbers, runtime
from tinycc.codegen.plain.curves import exponential_of_negative, interleaved
from tinycc.codegen.plain.general_formulas import not_updatable
from tinycc.codegen.plain.kernels import plain_kernel, store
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
from tinycc.kernel.expressions import Const, Expr, Var, maximum
from tinycc.kernel.types import FLOAT, INT32
from tinycc.targets.arithmetic.replaceable import Replaceable
from tinycc.targets.drivers.loops import tiled

LANES = 4
FEWEST_UNROLLED_ELEMENTS = 64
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
        x, y, top = band.operand(self.node), band.result(self.node), self._maximum()
        total = Var("total", FLOAT)

        def add_power(lane: int) -> Body:
            value, distance = Var(f"value{lane}", FLOAT), Var(f"distance{lane}", FLOAT)
            steps, power = exponential_of_negative(distance, lane)
            shifted = (Scalar(value, DType.FLOAT32) - top) * self.op.beta
            kept = assign(y[_I + lane], distance if self.op.log else power)
            return let(value, x[_I + lane]), let(distance, shifted.expr), steps, kept, add_to(total, power)

        self.body.append(let(total, 0))
        self._pass(add_power)
        if self.op.log:
            offset = self._once("offset", self.xp.log(Scalar(total, DType.FLOAT32)))
            self._finish(lambda kept: kept - offset, y)
        else:
            factor = self._once("factor", Scalar(runtime.ratio(1.0, total), DType.FLOAT32))
            self._finish(lambda kept: kept * factor, y)

    def of_int8(self) -> None:
        xp, signature, x, top = self.xp, self.node.signature, band.operand(self.node), self._maximum()
        total = self._total(lambda value: ((self._int8_power(_below(top, value)) >> SUM_INTEGER_BITS - 1) + 1) >> 1)
        if self.op.log:
            if isinstance(self.node, Replaceable):
                raise not_updatable(self.node, "a quantized log-softmax")
            log_total = self._once("logarithm", xp.cast(self.op.log_total(xp, total, signature.input), DType.INT32))
            self._finish(
                lambda value: self.op.log_share(xp, _below(top, value), xp.widen(log_total), signature.input), x
            )
            return
        mantissa, bits = self.op.int8_divisor(xp, total, signature)
        factor = self._once("factor", xp.maximum(xp.cast(mantissa, DType.INT32), 0))
        # One bit is left for the rounding. Past 31, nothing is left of a share either way.
        bits = self._once("bits", xp.clip(bits - 1, 1, 31))

        def share(value: Scalar) -> Scalar:
            doubled = xp.high_multiply(factor, self._int8_power(_below(top, value))) >> bits
            return ((doubled + 1) >> 1) + signature.output.zero_point

        self._finish(share, x)

    def of_int16(self) -> None:
        xp, x, top = self.xp, self.node.inputs[0].type, self._maximum()
        total = self._total(lambda value: _as_power(self._int16_power(_below(top, value))), keeps=True)
        factor, bits = map(self._once, ("factor", "bits"), self.op.int16_divisor(xp, total, x))
        self._finish(lambda kept: xp.rounding_shift(_as_power(kept) * factor, bits), band.result(self.node))

    def _int8_power(self, distance: Scalar) -> Scalar:
        powers = self.op.exponentials(self.node.inputs[0].type)
        if isinstance(self.node, Replaceable):
            return Scalar(
                numbers.words("powers", powers.tolist())[distance.expr], DType.INT64, 0, DType.INT32.bounds[1]
            )
        return self.xp.take(powers[: np.flatnonzero(powers)[-1] + 2], distance)

    def _int16_power(self, distance: Scalar) -> Any:
        x = self.node.inputs[0].type
        if isinstance(self.node, Replaceable):
            return self.op.int16_power_at(self.xp, numbers.rescaled("x", -distance, self.op.int16_multiplier(x)))
        return self.op.int16_power(self.xp, distance, x)

    def _pass(self, steps: Callable[[int], Body]) -> None:
        """Over the vector. `steps(lane)` deals with the element that far behind `_I`."""
        type = self.node.output.type
        lanes = LANES if type.size >= FEWEST_UNROLLED_ELEMENTS else 1
        self.body.append(tiled(_I, type.shape[-1], lanes, lambda count: interleaved(map(steps, range(count)))))

    def _load(self, tensor: Expr, lane: int) -> tuple[Body, Scalar]:
        variable, value = element(self.node.inputs[0].type.dtype, tensor[_I + lane]).held_in(f"value{lane}")
        return let(variable, tensor[_I + lane]), value

    def _maximum(self) -> Scalar:
        x = band.operand(self.node)
        variable, top = self._load(x, 0)[1].held_in("top")
        larger = runtime.larger if top.dtype.is_float else maximum

        def compare(lane: int) -> Body:
            load, value = self._load(x, lane)
            return load, assign(variable, larger(variable, value.expr))

        self.body.append(let(variable, x[0]))
        self._pass(compare)
        return top

    def _total(self, term: Callable[[Scalar], Scalar], keeps: bool = False) -> Scalar:
        """Adds up a function of each integer, in enough bits. If it `keeps` the terms, they wait in the result."""
        x, y = band.operand(self.node), band.result(self.node)
        greatest = term(self._load(x, 0)[1]).high * self.node.output.type.shape[-1]
        variable, total = Scalar(Const(0), DType.INT64, 0, greatest).held_in("total")

        def add(lane: int) -> Body:
            (load, value), added = self._load(x, lane), Var(f"term{lane}", INT32)
            lets, expr = with_temporaries(term(value).expr, f"t{lane}_")
            return load, lets, let(added, expr), add_to(variable, added), store(y[_I + lane], added) if keeps else None

        self.body.append(let(variable, 0))
        self._pass(add)
        return total

    def _once(self, name: str, value: Scalar) -> Scalar:
        (variable, held), (lets, expr) = value.held_in(name), with_temporaries(value.expr, f"{name}_")
        self.body += lets, let(variable, expr)
        return held

    def _finish(self, formula: Callable[[Scalar], Scalar], source: Expr) -> None:
        """Stores a function of each element of `source`."""
        y, dtype = band.result(self.node), self.node.output.type.dtype

        def finish(lane: int) -> Body:
            load, value = self._load(source, lane)
            result = formula(value) if dtype.is_float else self.xp.clip(formula(value), *dtype.bounds)
            variable = Var(f"result{lane}", result.storage)
            lets, expr = with_temporaries(result.expr, f"t{lane}_")
            return load, lets, let(variable, expr), store(y[_I + lane], variable)

        self._pass(finish)


def _below(top: Scalar, value: Scalar) -> Scalar:
    """The distance of an integer below the maximum, which is never negative."""
    return Scalar(top.expr - value.expr, DType.INT64, 0, top.high - top.low)


def _as_power(x: Scalar) -> Scalar:
    """An int16 softmax's powers are never negative."""
    return Scalar(x.expr, DType.INT64, 0, DType.INT16.bounds[1])
