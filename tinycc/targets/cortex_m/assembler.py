"""Thumb-2 on the machine IR: its constants, loops and stack frames, and the cores that run it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from tinycc.targets.cortex_m.instructions import ARGUMENTS, FLOATS, SAVED, TABLE
from tinycc.targets.cortex_m.pipelines import M4Pipeline, M7Pipeline
from tinycc.targets.machine import BodySize, Builder, Frame, LoopForm, Machine, Pipeline, Table

_WIDEST_ADDEND = 4095
"""Beyond it, an immediate is eight bits shifted."""
_CLANG_CPU = (".ifndef .gasversion.", ".cpu cortex-m4", ".endif")
"""Under -flto, clang reads file-scope assembly without knowing the core. GNU as would keep the change."""


@dataclass(eq=False)
class Core(Machine):
    name: str
    pipeline: Pipeline
    operation_cycles: float
    """Of an average instruction of compiled C."""
    table: Table = TABLE

    argument_registers = ARGUMENTS
    frame_code_bytes = 24
    word_load, word_store, stack_pointer = "ldr", "str", "sp"

    def operations(self, count: float) -> float:
        return count * self.operation_cycles

    def address(self, pointer: str, offset: str) -> str:
        return f"[{pointer}, #{offset}]"

    def constant(self, name: str, number: int) -> Sequence[str]:
        low, high = f"movw {name}, #{number & 0xFFFF}", f"movt {name}, #{(number >> 16) & 0xFFFF}"
        return [low, high] if number >> 16 else [low]

    def add(self, result: str, source: str, number: int) -> Sequence[str]:
        mnemonic, rest, texts = "add" if number >= 0 else "sub", abs(number), []
        while rest > _WIDEST_ADDEND:
            low_bits = rest.bit_length() - 8
            texts.append(f"{mnemonic} {result}, {source}, #{rest >> low_bits << low_bits}")
            source, rest = result, rest & ((1 << low_bits) - 1)
        if rest or source != result:
            texts.append(f"{mnemonic} {result}, {source}, #{rest}")
        return texts

    def count_down(self, counter: str, body: BodySize, may_be_zero: bool) -> LoopForm:
        head = [f"cmp {counter}, #0", "beq .end"] if may_be_zero else []
        return LoopForm(head, [f"subs {counter}, {counter}, #1"], ["bne .top"])

    def until(self, pointer: str, limit: str, body: BodySize) -> LoopForm:
        return LoopForm(step=[f"cmp {pointer}, {limit}"], foot=["bne .top"])

    def frame(self, used: Set[str], stack_bytes: int) -> Frame:
        """It calls nothing, so the stack need be aligned only to a word."""
        saved = [register for register in SAVED[:-1] if register in used]
        steps = [(f"push {{{', '.join([*saved, 'lr'])}}}", f"pop {{{', '.join([*saved, 'pc'])}}}")]
        words = len(saved) + 1
        if not used.isdisjoint(FLOATS[16:]):
            steps.append(("vpush {s16-s31}", "vpop {s16-s31}"))
            words += 16
        if stack_bytes:
            steps.append((f"sub sp, #{stack_bytes}", f"add sp, #{stack_bytes}"))
        prologue, epilogue = zip(*steps, strict=True)
        return Frame(prologue, epilogue[::-1], stack_bytes + 4 * words)

    def directives(self, symbol: str) -> Sequence[str]:
        return (*_CLANG_CPU, ".syntax unified", ".thumb", ".thumb_func", f".type {symbol}, %function")


M7 = Core("cortex-m7", M7Pipeline(), operation_cycles=0.75)
M4 = Core("cortex-m4", M4Pipeline(), operation_cycles=1.4)


class Assembler(Builder):
    """No routine loads back what it has stored within a block, except through stack slots."""

    def __init__(self, core: Core, parameters: str) -> None:
        super().__init__(core, parameters, may_alias=False)

    def widen(self, result: str, word: str, odd: int) -> None:
        """A word's even or odd bytes, as signed halfwords."""
        self(f"sxtb16 {result}, {word}, ror #8" if odd else f"sxtb16 {result}, {word}")
