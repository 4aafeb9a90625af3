"""Thumb-2 on the machine IR: its constants, loops and stack frames, and the cores that run it."""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass

from tinycc.kernel.analysis import Prices
from tinycc.targets.cortex_m.instructions import ARGUMENTS, FLOATS, SAVED, TABLE
from tinycc.targets.cortex_m.pipelines import M4Pipeline, M7Pipeline
from tinycc.targets.machine import BodySize, Builder, Frame, LoopForm, Machine, Pipeline, Table
from tinycc.targets.machine.blocks import Body

CACHE_LINE, PREFETCH_DISTANCE = 32, 96
CACHED_SCRATCH_BYTES = 10 << 10
"""More than this does not stay in a 16 KB cache beside the weights and tensors that pass through."""
_WIDEST_ADDEND = 4095
"""Beyond it, an immediate is eight bits shifted."""


@dataclass(eq=False)
class Core(Machine):
    name: str
    pipeline: Pipeline
    prices: Prices
    prefetches: bool = False
    """Whether it has a data cache that PLD can fill."""
    table: Table = TABLE

    argument_registers = ARGUMENTS
    frame_code_bytes = 24
    word_load, word_store, stack_pointer = "ldr", "str", "sp"

    def prefetches_scratch(self, nbytes: int) -> bool:
        return self.prefetches and nbytes > CACHED_SCRATCH_BYTES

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
        return (".syntax unified", ".thumb", ".thumb_func", f".type {symbol}, %function")


M7 = Core("cortex-m7", M7Pipeline(), Prices(operation=0.75, staged_byte=0.45), prefetches=True)
M4 = Core("cortex-m4", M4Pipeline(), Prices(operation=1.4, staged_byte=0.8))


class Assembler(Builder):
    """No routine loads back what it has stored within a block, except through stack slots."""

    def __init__(self, core: Core, parameters: str, stack_bytes: int = 0) -> None:
        super().__init__(core, parameters, may_alias=False, stack_bytes=stack_bytes)
        self.core = core
        self._prefetched: dict[str, int] = {}
        """For each pointer, how far it can move before it needs another PLD."""

    def advance(self, pointer: str, distance: int, *, prefetch: bool = False) -> None:
        """With `prefetch`, through memory that is not likely to be cached. A PLD never faults, even past a buffer."""
        if prefetch and self.core.prefetches:
            prefetched = self._prefetched.get(pointer, 0)
            for offset in range(prefetched, distance, CACHE_LINE):
                self.load("pld", "", pointer, PREFETCH_DISTANCE + offset)
            self._prefetched[pointer] = (prefetched - distance) % CACHE_LINE
        super().advance(pointer, distance)

    @contextmanager
    def capture(self) -> Iterator[Body]:
        """Every trip of a loop must start with a PLD."""
        self._prefetched = {}
        with super().capture() as body:
            yield body

    def widen(self, result: str, word: str, odd: int) -> None:
        """A word's even or odd bytes, as signed halfwords."""
        self(f"sxtb16 {result}, {word}, ror #8" if odd else f"sxtb16 {result}, {word}")
