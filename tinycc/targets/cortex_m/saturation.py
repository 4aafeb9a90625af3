"""Holding results within their bounds, and storing them."""

from collections.abc import Iterable
from dataclasses import dataclass

from tinycc.compiler.types import DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler

Output = tuple[str, str, int]
"""A register, and the pointer and offset at which it belongs."""


@dataclass(frozen=True)
class Saturation:
    dtype: DType
    low: int
    high: int
    starts_at_low: bool = True
    """Whether the caller has room to take `origin` off before the shift."""

    @classmethod
    def of(cls, layer: Contraction) -> "Saturation":
        return cls(layer.output.dtype, *layer.output_bounds)

    @property
    def is_whole(self) -> bool:
        return (self.low, self.high) == self.dtype.bounds

    @property
    def origin(self) -> int:
        """What must be taken off a result beforehand."""
        return self.low if self.starts_at_low and not self.is_whole else 0

    def store(self, asm: Assembler, outputs: Iterable[Output], shift: int) -> None:
        mnemonic = "strb" if self.dtype.itemsize == 1 else "strh"
        store_in_turn(asm, mnemonic, (self._saturated(asm, output, shift) for output in outputs))

    def _saturated(self, asm: Assembler, output: Output, shift: int) -> Output:
        """Saturating instructions know only powers of two, so other bounds are moved onto those."""
        value, bits, greatest = output[0], 8 * self.dtype.itemsize, self.dtype.bounds[1]
        if not (self.is_whole or self.starts_at_low):
            asm(f"asr {value}, {value}, #{shift}")
            asm.add(value, value, -self.low)
            shift = 0
        text = f"{'ssat' if self.is_whole else 'usat'} {value}, #{bits}, {value}"
        if shift:
            asm(f"{text}, asr #{shift}")
        else:  # A shift of 0 would encode another instruction.
            asm(text)
        if not self.is_whole:
            asm.add(value, value, self.low + greatest - self.high)
            asm(f"ssat {value}, #{bits}, {value}")
            asm.add(value, value, self.high - greatest)
        return output


def store_in_turn(asm: Assembler, mnemonic: str, outputs: Iterable[Output], delay: int = 1) -> None:
    """Each store comes `delay` outputs late, to share a cycle with their work: two narrow stores in a row stall."""
    waiting: list[Output] = []
    for output in outputs:
        waiting.append(output)
        if len(waiting) > delay:
            asm.store(mnemonic, *waiting.pop(0))
    for output in waiting:
        asm.store(mnemonic, *output)
