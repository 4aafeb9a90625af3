"""Chooses between the two-byte and three-byte forms of instructions, so that the tops of loops are aligned.

The ISA requires a zero-overhead loop's first instruction to lie within one word. GNU as sees to that, but LLVM's
assembler does not. A branch to an instruction that spans two words loses a cycle.
"""

from collections.abc import Sequence

from tinycc.targets.machine import Line
from tinycc.targets.xtensa.table import NARROW_BYTES, WIDE_BYTES, WORD

_NARROW_IMMEDIATES = {
    "addi": {-1, *range(1, 16)},
    "movi": range(-32, 96),
    "l32i": range(0, 64, 4),
    "s32i": range(0, 64, 4),
}


def laid_out(lines: Sequence[Line | str]) -> list[str]:
    """What follows a function's ENTRY, as narrow as it can be."""
    layout = _Layout()
    tops = {f"{line.operands[-1]}:" for line in lines if isinstance(line, Line) and ".top" in line.form.labels}
    for index, line in enumerate(lines):
        first = next((x for x in lines[index + 1 : index + 4] if isinstance(x, Line)), None)
        if isinstance(line, str):
            if line in tops and first:
                layout.align(0, first)
            layout.texts.append(line)
            continue
        if line.form.mnemonic == "mov" and line.operands[0] == line.operands[1]:
            continue
        if line.form.mnemonic.startswith("loop") and first:
            layout.align(WIDE_BYTES, first)
        layout.add(line)
    return layout.texts


class _Layout:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self._position = WIDE_BYTES
        self._narrowed: dict[int, str] = {}
        """The wide forms of what was narrowed since the last place that was aligned."""

    def add(self, line: Line) -> None:
        if _has_narrow_form(line):
            self._narrowed[len(self.texts)] = str(line)
            self.texts.append(str(line).replace(" ", ".n ", 1))
            self._position += NARROW_BYTES
        else:
            self.texts.append(str(line))
            self._position += line.form.row.size

    def align(self, distance: int, first: Line) -> None:
        """Makes the instruction `first`, which will start `distance` bytes on, lie within a word.

        Earlier instructions are widened for that, and NOPs are the last resort.
        """
        while (self._position + distance) % WORD + first.form.row.size > WORD:
            if self._narrowed:
                index, wide = self._narrowed.popitem()
                self.texts[index] = wide
                self._position += WIDE_BYTES - NARROW_BYTES
            elif (self._position + distance + NARROW_BYTES) % WORD + first.form.row.size <= WORD:
                self.texts.append("nop.n")
                self._position += NARROW_BYTES
            else:
                self.texts.append("or a1, a1, a1")
                self._position += WIDE_BYTES
        self._narrowed.clear()


def _has_narrow_form(line: Line) -> bool:
    mnemonic = line.form.mnemonic
    if mnemonic in _NARROW_IMMEDIATES:
        return line.operands[-1] in _NARROW_IMMEDIATES[mnemonic]
    return mnemonic in ("mov", "add")
