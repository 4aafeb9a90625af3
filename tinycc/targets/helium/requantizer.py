"""Turns four sums into four outputs, with TFLM's bits.

VQRDMULH is TFLM's first rounding. One addition then brings the half for the second rounding, and the zero point. A
saturating shift moves the output to the top of its lane, which clamps it, and a last shift brings it down.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.requantization import NarrowOneRounding, Requantization, RoundingMultiply, Sums, solve
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.helium.assembler import VECTOR_BYTES, Assembler, masked, store_of
from tinycc.targets.tiling import cut

LANES = 4
SUMS_BYTES = VECTOR_BYTES
"""Of one pixel's sums in scratch. `pixels` reads one pixel past the last."""
MOST_HELD = 4
"""The constant vectors that can stay in registers while pixels go by."""

Constant = Array | int


class Step(NamedTuple):
    """An instruction, with `{}` for its constant: a core register, a vector of one number, or one from the table."""

    text: str
    constant: str = ""
    number: int | None = None

    @property
    def is_tabled(self) -> bool:
        return bool(self.constant) and self.number is None


Recipe = Iterator[tuple[Step, Array | None]]
"""Steps, each with its constants for the table if it has any."""


@dataclass(frozen=True)
class Requantizer:
    """Routines find its table at the pointer `weights`: for each four channels, a vector for each tabled step."""

    multiplying: tuple[Step, ...]
    """From `q_sum` to `q_product`."""
    narrowing: tuple[Step, ...]
    """From there to `q_y`."""
    itemsize: int
    columns: tuple[Array, ...] = field(compare=False)

    @classmethod
    def of(cls, sums: Sums, output: DType) -> "Requantizer | None":
        """For accumulators of 32 bits. None if the sums may need more."""
        if not (found := solve(sums, (RoundingMultiply(), NarrowOneRounding()))):
            return None
        shares = not sums.is_replaceable
        narrowing = [*_negative_ties(found), *_narrowing(found.offset, found.shift, sums.bounds, output, shares)]
        return cls._of_recipes(list(_multiplying(found, shares)), narrowing, output)

    @classmethod
    def shifting(cls, offset: int, shift: int, bounds: tuple[int, int], output: DType) -> "Requantizer":
        """For a kernel that makes `q_product` itself."""
        return cls._of_recipes([], list(_narrowing(offset, shift, bounds, output)), output)

    @classmethod
    def _of_recipes(
        cls, first: list[tuple[Step, Array | None]], second: list[tuple[Step, Array | None]], output: DType
    ) -> "Requantizer":
        columns = tuple(column for _, column in first + second if column is not None)
        return cls(tuple(step for step, _ in first), tuple(step for step, _ in second), output.itemsize, columns)

    @property
    def group_bytes(self) -> int:
        return VECTOR_BYTES * len(self._tabled)

    def table(self, groups: Array) -> Array:
        """A row of bytes for each row of four channel numbers."""
        vectors = [column[groups].astype("<i4").view(np.int8) for column in self.columns]
        return np.hstack([np.empty((len(groups), 0), np.int8), *vectors])

    def prepare(self, asm: Assembler) -> None:
        """Puts the constants that all channels share in registers."""
        asm.constant("one", 1)
        for step in self.multiplying + self.narrowing:
            if step.number is not None and step.constant.startswith("q_"):
                asm.splat(step.constant, step.number)
            elif step.number is not None:
                asm.constant(step.constant, step.number)

    def vector(self, asm: Assembler, lanes: int) -> None:
        """After `prepare`, and with so many lanes kept: stores the outputs of `q_sum` at `y`, and moves past them."""
        self._apply(asm, self.multiplying + self.narrowing)
        asm.stream(self._store(lanes < LANES), "q_y", "y", lanes * self.itemsize)
        asm.advance("weights", self.group_bytes)

    def channels(self, asm: Assembler, count: int) -> None:
        """One pixel, from `sums` to `y`."""
        self.prepare(asm)
        for vectors, lanes in cut(count, LANES):
            if lanes < LANES:
                asm.keep_lanes(lanes, LANES)
            for _ in asm.repeat(vectors, unroll=4):
                asm.stream("vldrw.u32", "q_sum", "sums", VECTOR_BYTES)
                self.vector(asm, lanes)

    def pixels(self, asm: Assembler, count: int | None, channels: int, is_masked: bool = False) -> None:
        """Four channels of `count` pixels, or of as many as the argument `pixels` says, from `@sums` to `@y`.

        Moves `@y` and `weights` on to the next four. Each trip ends one pixel and begins the next.
        """
        asm.fence()  # The sums have only just been stored.
        asm.restore("sums")
        asm.restore("y")
        asm.add("next_y", "y", LANES * self.itemsize)
        asm.save("next_y", "y")
        self.prepare(asm)
        splats = [step for step in self.narrowing if step.constant.startswith("q_") and not step.is_tabled]
        held = self._tabled[: MOST_HELD - len(splats)]
        for step in held:
            self._fetch(asm, step)

        def begin() -> None:
            asm.stream("vldrw.u32", "q_sum", "sums", SUMS_BYTES)
            self._apply(asm, self.multiplying, held)

        begin()
        for _ in asm.times(count, "pixels"):
            self._apply(asm, self.narrowing, held)
            asm.stream(self._store(is_masked), "q_y", "y", channels * self.itemsize)
            begin()
        asm.advance("weights", self.group_bytes)

    @property
    def _tabled(self) -> list[Step]:
        return [step for step in self.multiplying + self.narrowing if step.is_tabled]

    def _store(self, is_masked: bool) -> str:
        mnemonic = store_of(LANES, self.itemsize)
        return masked(mnemonic) if is_masked else mnemonic

    def _fetch(self, asm: Assembler, step: Step) -> None:
        asm.load("vldrw.u32", step.constant, "weights", VECTOR_BYTES * self._tabled.index(step))

    def _apply(self, asm: Assembler, steps: Sequence[Step], held: Sequence[Step] = ()) -> None:
        for step in steps:
            if step.is_tabled and step not in held:
                self._fetch(asm, step)
            asm(step.text.format(step.constant))


def channel_groups(first: int, stop: int) -> Array:
    """The channels from `first` to `stop`, four to a row. The last is repeated to fill its row."""
    return np.asarray(np.minimum(np.arange(first, stop, LANES)[:, None] + np.arange(LANES), stop - 1))


def _step(shares: bool, name: str, values: Constant, text: str, scalar_text: str = "") -> tuple[Step, Array | None]:
    if shares and (number := shared(values)) is not None:
        return Step(scalar_text or text, name, number), None
    return Step(text, f"q_{name}"), np.asarray(values)


def _multiplying(found: Requantization, shares: bool) -> Recipe:
    """The instructions double the product themselves."""
    bias, scale = found.nudge // np.maximum(found.scale, 1), found.scale >> found.product_shift - 31
    if not shares or shared(bias) is None:  # The multiplier's pipe has less to do than the one that adds.
        yield _step(shares, "bias", bias, "vmla.s32 q_sum, {}, one")
    elif bias.any():
        yield _step(shares, "bias", bias, "vadd.i32 q_sum, q_sum, {}")
    if scale.max() > 1:
        yield _step(shares, "scale", scale, "vmul.i32 q_sum, q_sum, {}")
    mnemonic = "vqrdmulh" if found.rounds_product else "vqdmulh"
    yield _step(shares, "factor", found.factor * (scale > 0), f"{mnemonic}.s32 q_product, q_sum, {{}}")


def _negative_ties(found: Requantization) -> Recipe:
    """They go away from zero. The high word of a product with 1 is -1 for a negative number, and otherwise 0."""
    steps = np.broadcast_to(found.negative_step, found.scale.shape)
    if not steps.any():
        return
    if steps[found.scale > 0].all():
        yield Step("vqdmlah.s32 q_product, q_product, one"), None
    else:
        yield Step("vmulh.s32 q_sign, q_product, {}", "q_step"), steps
        yield Step("vadd.i32 q_product, q_product, q_sign"), None


def _narrowing(
    offset: Constant, shift: Constant, bounds: tuple[int, int], output: DType, shares: bool = True
) -> Recipe:
    yield _step(shares, "offset", offset, "vadd.i32 q_y, q_product, {}")
    if bounds == output.bounds:
        spare_bits = 32 - 8 * output.itemsize
        yield _step(shares, "shift", spare_bits - shift, "vqshl.s32 q_y, q_y, {}", "vqshl.s32 q_y, {}")
        yield Step(f"vshr.s32 q_y, q_y, #{spare_bits}"), None
    else:
        yield _step(shares, "shift", -shift, "vshl.s32 q_y, q_y, {}", "vshl.s32 q_y, {}")
        yield Step("vmax.s32 q_y, q_y, {}", "q_least", bounds[0]), None
        yield Step("vmin.s32 q_y, q_y, {}", "q_greatest", bounds[1]), None
