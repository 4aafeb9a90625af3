"""The accumulators of pools and reductions: `acc0`, `acc1` and so on, one for each of a few neighbouring results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.scalars import Scalar, element, scalar
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.types import DType, TensorType
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, add_to, assign, let, scope, when
from tinycc.kernel.expressions import Const, Expr, Var, explained
from tinycc.kernel.types import FLOAT, INT64, UINT32, UINT64, WORD

Visit = Callable[[Callable[[Expr], Body]], Body]
"""Loops over the elements of a result, and runs a body on the pointer to each."""

LANES = 4
"""The neighbouring results that share a loop."""
FLOAT_LANES = 8
"""Floats have registers of their own."""
MOST_FLOAT_TERMS = 4096
"""A float sum drifts as it grows, since each term is rounded to its last place: by 0.3% over a 640x480 image."""


@dataclass(frozen=True)
class Fold:
    """Combines up to `count` elements of `input` by `kind`; `finish` turns the outcome into an element of `output`."""

    kind: str
    input: TensorType
    output: TensorType
    count: int
    finish: Callable[[Tracer, Scalar], Scalar]

    @property
    def _is_exact_sum(self) -> bool:
        """Whether its accumulator is made wide enough for any sum. Plain int32 and int64 wrap, as in NumPy."""
        dtype = self.input.dtype
        return self.kind == "sum" and not dtype.is_float and dtype.itemsize <= (4 if self.input.quant else 2)

    @property
    def is_float_sum(self) -> bool:
        return self.kind == "sum" and self.input.dtype.is_float

    @property
    def most_terms(self) -> float:
        """A longer sum is better made of subtotals."""
        return MOST_FLOAT_TERMS if self.is_float_sum else math.inf

    def as_subtotal(self, lanes: int, take: Body) -> Body:
        """Has `take` add up its terms apart from those before."""
        pairs = [(self.accumulator(lane)[0], Var(f"earlier{lane}", FLOAT)) for lane in range(lanes)]
        aside = [(let(earlier, total), assign(total, 0)) for total, earlier in pairs]
        return aside, take, [add_to(total, earlier) for total, earlier in pairs]

    def accumulator(self, lane: int) -> tuple[Var, Scalar]:
        x = element(self.input.dtype, Const(0))
        if self._is_exact_sum:
            x = Scalar(x.expr, DType.INT64, x.low * self.count, x.high * self.count)
        elif self.kind in ("sum", "prod") and not x.dtype.is_float:
            x = Scalar.of(DType.INT64 if x.storage == INT64 else DType.INT32, x.expr)
        return x.held_in(f"acc{lane}")

    def declare(self, lanes: int) -> Body:
        _, x = self.accumulator(0)
        identity = scalar({"max": x.low, "min": x.high, "sum": 0, "prod": 1}[self.kind])
        return [let(self.accumulator(lane)[0], identity.expr) for lane in range(lanes)]

    def step(self, lane: int, stored: Expr) -> Body:
        (variable, total), x, xp = self.accumulator(lane), element(self.input.dtype, stored), Tracer()
        if self._is_exact_sum or self.is_float_sum:
            return add_to(variable, x.expr)
        if self.kind in ("max", "min") and x.dtype.is_float:
            best = runtime.larger(variable, x.expr) if self.kind == "max" else -runtime.larger(-variable, -x.expr)
            return assign(variable, best)
        combine = {"max": xp.maximum, "min": xp.minimum, "sum": Scalar.__add__, "prod": Scalar.__mul__}[self.kind]
        return assign(variable, combine(total, x).expr)

    def take(self, lanes: int, visit: Visit, stride: int = 1) -> Body:
        """Folds in the elements that `visit` reaches. Those of neighbouring lanes are `stride` apart."""
        return visit(lambda at: self._steps([(lane, at[lane * stride]) for lane in range(lanes)]))

    def take_runs(self, loops: Callable[[Callable[[int], Body]], Body], at: Expr) -> Body:
        """Folds runs of neighbours into lane 0. `loops(body)` covers them by `body(count)`, which takes from `at`.

        Floats are added to each lane in turn, so that no addition waits for the one before.
        """
        if not self.is_float_sum:
            return loops(lambda count: self._steps([(0, at[n]) for n in range(count)]))
        first, *others = (self.accumulator(lane)[0] for lane in range(LANES))
        sums = loops(lambda count: self._steps([(n % LANES, at[n]) for n in range(count)]))
        return [let(other, 0) for other in others], sums, assign(first, first + others[0] + (others[1] + others[2]))

    def _steps(self, elements: Sequence[tuple[int, Expr]]) -> Body:
        """For pairs of a lane and an element. Floats are all loaded first, so that no addition waits for a load."""
        if not self.is_float_sum:
            return [self.step(lane, stored) for lane, stored in elements]
        loaded = [(lane, Var(f"value{n}", stored.type), stored) for n, (lane, stored) in enumerate(elements)]
        loads = [let(value, stored) for _, value, stored in loaded]
        return loads, [self.step(lane, value) for lane, value, _ in loaded]

    def store(self, lane: int, target: Expr) -> Body:
        xp = Tracer()
        return xp.store(target, self.finish(xp, self.accumulator(lane)[1]), self.output.dtype, f"t{lane}_")


class ByteSums(Fold):
    """Sums of int8 channels that lie in aligned words, two channels to an addition.

    From the word 0xDDCCBBAA, `even` gains 0x00CC00AA and `odd` gains 0x00DD00BB, each byte with its sign.
    """

    MOST_TERMS: ClassVar[int] = 256
    """In one `take`: so many bytes add up within 16 bits."""

    @property
    def most_terms(self) -> float:
        return self.MOST_TERMS

    def as_subtotal(self, lanes: int, take: Body) -> Body:
        return take

    def take(self, lanes: int, visit: Visit, stride: int = 1) -> Body:
        even, odd, word = Var("even", UINT32), Var("odd", UINT32), Var("word", UINT32)
        zeros = explained(Const(0x80008000, UINT32), "two sums of 0")

        def add(at: Expr) -> Iterator[Body]:
            yield let(word, at.viewed_as(WORD)[0])
            yield assign(even, runtime.add_even_bytes(even, word)), assign(odd, runtime.add_odd_bytes(odd, word))

        totals = (add_to(self.accumulator(lane)[0], runtime.byte_sum(even, odd, lane)) for lane in range(lanes))
        return scope(let(even, zeros), let(odd, zeros), visit(add), totals)


def across_bands(slots: Mapping[Var, Expr], count: int, rows: int, work: Body, finish: Body) -> Body:
    """`work` adds a band to some accumulators, and `finish` follows the last of all the `rows`.

    Between bands, each waits in its slot among `count`. Slots are aligned only to words, so 64 bits take two.
    """
    type = next(iter(slots)).type
    kept = band.accumulators(count * type.itemsize).viewed_as(UINT32 if type == INT64 else type)
    resume, keep = list[Body](), list[Body]()
    for variable, slot in slots.items():
        if type == INT64:
            low, high = kept[slot * 2], kept[slot * 2 + 1]
            resume.append(assign(variable, (high.cast(UINT64) << 32 | low).cast(INT64)))
            keep += assign(low, variable.cast(UINT32)), assign(high, (variable >> 32).cast(UINT32))
        else:
            resume.append(assign(variable, kept[slot]))
            keep.append(assign(kept[slot], variable))
    return when(ROW > 0, resume), work, when(rows > ROW + ROWS, keep, otherwise=finish)
