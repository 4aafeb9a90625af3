"""Chooses between the two-byte and three-byte forms of instructions, so that zero-overhead loops are aligned.

The ISA requires a loop's first instruction to lie within one word. GNU as sees to that, but LLVM's assembler does not.
"""

from collections.abc import Sequence

from tinycc.targets.xtensa.instructions import is_label, split

NARROW_BYTES, WIDE_BYTES = 2, 3

_NARROW_IMMEDIATES = {
    "addi": {-1, *range(1, 16)},
    "movi": set(range(-32, 96)),
    "l32i": set(range(0, 64, 4)),
    "s32i": set(range(0, 64, 4)),
}

_BYTES_TO_ADD = {0: 1, 3: 2}
"""Before a LOOP that would start so far into a word. From 1 or 2, the instruction after it fits in the next word."""


def encoded(lines: Sequence[str]) -> list[str]:
    """A function that starts on a word, as narrow as it can be. A NOP is the last resort."""
    text: list[str] = []
    narrowed: dict[int, str] = {}
    position = 0
    for line in lines:
        if line.startswith("loop"):
            missing = _BYTES_TO_ADD.get(position % 4, 0)
            if len(narrowed) < missing:
                text.append("nop.n")
                position += NARROW_BYTES
            else:
                for _ in range(missing):
                    index, wide = narrowed.popitem()
                    text[index] = wide
                position += missing
            narrowed.clear()
        if _has_narrow_form(line):
            narrowed[len(text)] = line
            text.append(line.replace(" ", ".n ", 1))
            position += NARROW_BYTES
        else:
            text.append(line)
            position += 0 if is_label(line) else WIDE_BYTES
    return text


def _has_narrow_form(line: str) -> bool:
    mnemonic, operands = split(line)
    if mnemonic in _NARROW_IMMEDIATES:
        return int(operands[-1]) in _NARROW_IMMEDIATES[mnemonic]
    return mnemonic in ("mov", "add")
