"""The running values of pools and reductions: `s0`, `s1` and so on, one for each of a few neighbouring results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import ClassVar

from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.rendering import render
from tinycc.codegen.plain.source import literal
from tinycc.codegen.plain.tracing import CNamespace, element
from tinycc.compiler.types import DType, TensorType
from tinycc.kernel.contract import c_type
from tinycc.targets.c_text import Text, block

Loops = Callable[[Text], str]
"""Puts statements inside loops over a result's elements, where `a` points at the first lane's."""


@dataclass(frozen=True)
class Fold:
    """Combines up to `count` elements of `input` by `kind`; `finish` turns the outcome into an element of `output`."""

    kind: str
    input: TensorType
    output: TensorType
    count: int
    finish: Callable[[CNamespace, Expr], Expr]

    lanes: ClassVar[int] = 4
    """The neighbouring results that share a loop."""

    @property
    def _cannot_overflow(self) -> bool:
        return (
            self.kind == "sum"
            and self.input.dtype.itemsize <= (4 if self.input.quant else 2)
            and not self.input.dtype.is_float
        )

    def running(self, name: str) -> Expr:
        x = element(self.input.dtype, name)
        if x.dtype.is_float:
            return Expr.of(DType.FLOAT32, name)
        if self._cannot_overflow:
            return Expr(name, (), DType.INT64, x.low * self.count, x.high * self.count)
        return x if self.kind in ("max", "min") else Expr.of(x.storage, name)

    @property
    def storage(self) -> DType:
        return self.running("").storage

    def declare(self, lanes: int) -> str:
        x = element(self.input.dtype, "")
        identity = literal({"max": x.low, "min": x.high, "sum": 0, "prod": 1}[self.kind])
        return f"{c_type(self.storage)} {', '.join(f's{lane} = {identity}' for lane in range(lanes))};"

    def step(self, name: str, stored: str) -> str:
        xp, total, x = CNamespace(), self.running(name), element(self.input.dtype, stored)
        if self._cannot_overflow:
            return f"{name} += {stored};"
        if self.kind in ("max", "min") and x.dtype.is_float:
            sign = "-" if self.kind == "min" else ""
            return f"{name} = {sign}tinycc_larger({sign}{name}, {sign}{render(x, inline=True).text});"
        combine = {"max": xp.maximum, "min": xp.minimum, "sum": Expr.__add__, "prod": Expr.__mul__}[self.kind]
        return f"{name} = {render(combine(total, x), inline=True).text};"

    def take(self, lanes: int, loops: Loops, stride: int = 1) -> str:
        """Folds in the elements that `loops` reaches. The lanes' are `stride` apart."""
        return loops([self.step(f"s{lane}", f"a[{lane * stride}]") for lane in range(lanes)])

    def store(self, name: str, target: str) -> str:
        xp = CNamespace()
        return render(xp.stored(self.finish(xp, self.running(name)), self.output.dtype), f"{name}_").assigned(target)

    @property
    def step_cost(self) -> float:
        return 2 if self.kind in ("sum", "prod") else 2.5

    @property
    def store_cost(self) -> float:
        return 1.5 + render(self.finish(CNamespace(), self.running("s"))).cost


class ByteSums(Fold):
    """Sums of int8 channels that lie in aligned words."""

    MOST_TERMS = 256
    """In one `take`."""

    def take(self, lanes: int, loops: Loops, stride: int = 1) -> str:
        return block(
            "",
            "uint32_t even = TINYCC_NO_SUMS, odd = TINYCC_NO_SUMS;",
            loops("tinycc_add_bytes(&even, &odd, *(const tinycc_word *)a);"),
            (f"s{lane} += tinycc_byte_sum(even, odd, {lane});" for lane in range(lanes)),
        )

    @property
    def step_cost(self) -> float:
        return 1

    @property
    def store_cost(self) -> float:
        return super().store_cost + 2


def kept_pointer(type: str, itemsize: int) -> str:
    """Declares `kept`. The accumulators are aligned only to words, so 64-bit sums are kept as pairs of them."""
    kind = type if itemsize == 4 else "uint32_t"
    return f"{kind} *kept = ({kind} *)sums;"


def kept_between_bands(sums: Sequence[tuple[str, str]], itemsize: int, rows: int) -> tuple[str, str]:
    """For (variable, index) pairs: what resumes them in a later band, and an `if` that keeps them for the next."""
    resume, keep = "{0} = kept[{1}];", "kept[{1}] = {0};"
    if itemsize == 8:
        resume, keep = "tinycc_move(&{0}, kept + 2 * ({1}), 8);", "tinycc_move(kept + 2 * ({1}), &{0}, 8);"
    return (
        block("if (row)", starmap(resume.format, sums)),
        block(f"if (row + rows < {rows})", starmap(keep.format, sums)),
    )
