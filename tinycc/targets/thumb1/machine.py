"""Armv6-M on the machine IR: its table, its idioms, and its spelling of the scalar kernels' operations.

Nearly every instruction sets the flags, so code stays in its written order, and only a few rows name them.
"""

from collections.abc import Iterator, Sequence, Set

from tinycc.kernel.analysis import Prices
from tinycc.targets.machine import (
    BodySize,
    Frame,
    LoopForm,
    Memory,
    OutOfRegisters,
    Pipeline,
    RegisterClass,
    Row,
    Table,
)
from tinycc.targets.scalar.assembler import WORD, Assembler, Core, Shift

LOW = tuple(f"r{number}" for number in range(8))
SAVED_HIGH = ("r8", "r9", "r10", "r11")
HIGH_PREFIX = "h_"
CONDITIONAL_REACH, JUMP_REACH = 256, 2048
LOOP_END_BYTES = 20
"""Of the instructions that end a trip, and of the pipeline's lead."""
LARGEST_IMMEDIATE = 255

_SLOT, _WORD_ADDRESS = "<r>, [sp, #<0..1020/4>]", "<r>, [<r>, #<0..124/4>]"
TABLE = Table(
    {"r": RegisterClass(LOW), "h": RegisterClass(("r12", "lr", *SAVED_HIGH), HIGH_PREFIX)},
    (
        Row("adds subs", ("<=r>, <r>, <r>", "<=r>, <r>, #<0..7>", "<+r>, #<0..255>"), size=2),
        Row("count_down", "<+r>", size=2, implicit="<=zero>"),
        Row("add_and_test", "<+r>, #<0..255>", size=2, implicit="<=zero>"),
        Row("add", ("<+h>, <r>", "<+r>, <h>", "<+h>, <h>"), size=2),
        Row("mov", ("<=h>, <r>", "<=r>, <h>", "<=h>, <h>"), size=2),
        Row("movs", ("<=r>, <r>", "<=r>, #<0..255>"), size=2),
        Row("mvns rev16 sxtb sxth", "<=r>, <r>", size=2),
        Row("muls", "<+r>, <r>", size=2),
        Row("lsls asrs lsrs", "<=r>, <r>, #<1..31>", size=2),
        Row("cmp", ("<r>, <r>", "<r>, <h>", "<r>, #<0..255>"), size=2),
        Row("beq bne bge blt", "<label>", cycles=2, size=2),
        Row("ldr", tuple(f"<={x[1:]}" for x in (_SLOT, _WORD_ADDRESS)), cycles=2, size=2, memory=Memory.LOAD),
        Row("str", (_SLOT, _WORD_ADDRESS), cycles=2, size=2, memory=Memory.STORE),
        Row("strb", "<r>, [<r>, #<0..31>]", cycles=2, size=2, memory=Memory.STORE),
        *(
            Row(
                "ldm",
                f"<+r>!, {{{', '.join(['<=&r>'] * count)}}}",
                cycles=1 + count,
                size=2,
                memory=Memory.LOAD,
                results_ascend=True,
            )
            for count in (1, 2)
        ),
        Row("load_signed_byte", "<=&r>, [<r>, #<0..255>]", cycles=3, size=4, memory=Memory.LOAD),
        Row("hold", "<+r>, <r>", cycles=4, size=10),
        Row("add_unless_negative", "<+r>, <r>, <r>", cycles=3, size=6),
        Row("bne_far", "<label>", cycles=3, size=4),
    ),
    flags=("zero",),
)
MACROS = {
    "add_and_test": ("adds {0}, #{1}",),
    "count_down": ("subs {0}, #1",),
    "load_signed_byte": ("movs {0}, #{2}", "ldrsb {0}, [{1}, {0}]"),
    "hold": ("cmp {0}, {1}", "bls 1f", "asrs {0}, {0}, #31", "mvns {0}, {0}", "ands {0}, {1}", "1:"),
    "add_unless_negative": ("adds {0}, {0}, {1}", "bmi 1f", "adds {0}, {0}, {2}", "1:"),
    "bne_far": ("beq 1f", "b {0}", "1:"),
}
_SHIFTS = {"left": "lsls", "right": "asrs", "right unsigned": "lsrs"}


def _is_high(name: str) -> bool:
    return name.startswith(HIGH_PREFIX)


class Thumb1(Core):
    table, macros, pipeline = TABLE, MACROS, Pipeline(call_cycles=28, lookahead=1)
    argument_registers = LOW[:4]
    frame_code_bytes = 28
    word_load, word_store, stack_pointer = "ldr", "str", "sp"

    prices = Prices(operation=1.8, staged_byte=1.2)
    byte_order = (0, 3, 1, 2)
    lane_tiles, compact_tile = ((2, 1), (1, 1)), (2, 1)
    dense_channels, depthwise_outputs = 8, 6
    held_weights, epilogue_registers = 3, 5
    unrolled_products = 150

    def assembler(self, parameters: str) -> Assembler:
        return Thumb1Assembler(self, parameters)

    def address(self, pointer: str, offset: str) -> str:
        return f"[{pointer}, #{offset}]"

    def constant(self, name: str, number: int) -> Sequence[str]:
        """Eight bits at a time. With no literal pool, the code may lie in memory that cannot be read."""
        if _is_high(name):
            return [*self.constant("addend", number), f"mov {name}, addend"]
        if number < 0:
            return [*self.constant(name, ~number), f"mvns {name}, {name}"]
        if number <= LARGEST_IMMEDIATE:
            return [f"movs {name}, #{number}"]
        if low := number & LARGEST_IMMEDIATE if number.bit_length() - _trailing_zeros(number) > 8 else 0:
            return [*self.constant(name, number - low), f"adds {name}, #{low}"]
        zeros = _trailing_zeros(number)
        return [*self.constant(name, number >> zeros), f"lsls {name}, {name}, #{zeros}"]

    def add(self, result: str, source: str, number: int) -> Sequence[str]:
        if _is_high(result):
            return [*self.add("addend", source, number), f"mov {result}, addend"]
        mnemonic, size = "adds" if number >= 0 else "subs", abs(number)
        if result != source or size > 2 * LARGEST_IMMEDIATE:
            return [*self.constant("addend", size), f"{mnemonic} {result}, {source}, addend"]
        steps = min(size, LARGEST_IMMEDIATE), size - LARGEST_IMMEDIATE
        return [f"{mnemonic} {result}, #{step}" for step in steps if step > 0]

    def count_down(self, counter: str, body: BodySize, may_be_zero: bool) -> LoopForm:
        """A store of the counter may come between the subtraction and the branch, but it leaves the flags alone."""
        assert not may_be_zero
        return LoopForm(step=[f"count_down {counter}"], foot=[_branch_back(body)])

    def until(self, pointer: str, limit: str, body: BodySize) -> LoopForm:
        return LoopForm(foot=[f"cmp {pointer}, {limit}", _branch_back(body)])

    def frame(self, used: Set[str], stack_bytes: int) -> Frame:
        """High registers are saved through low ones."""
        high = dict(zip(LOW[4:], (x for x in SAVED_HIGH if x in used), strict=False))
        low = [x for x in LOW[4:] if x in used or x in high]
        prologue, epilogue = [f"push {{{', '.join([*low, 'lr'])}}}"], [f"pop {{{', '.join([*low, 'pc'])}}}"]
        if high:
            prologue += [*(f"mov {a}, {b}" for a, b in high.items()), f"push {{{', '.join(high)}}}"]
            epilogue = [f"pop {{{', '.join(high)}}}", *(f"mov {b}, {a}" for a, b in high.items()), *epilogue]
        if stack_bytes:
            prologue, epilogue = [*prologue, f"sub sp, #{stack_bytes}"], [f"add sp, #{stack_bytes}", *epilogue]
        return Frame(prologue, epilogue, stack_bytes + WORD * (len(low) + len(high) + 1))

    def directives(self, symbol: str) -> Sequence[str]:
        return (".syntax unified", ".thumb", ".thumb_func", f".type {symbol}, %function")


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def _branch_back(body: BodySize) -> str:
    """A loop that no branch spans is met as one with too many values is: with a smaller tile."""
    if body.code_bytes + LOOP_END_BYTES > JUMP_REACH:
        raise OutOfRegisters
    return "bne .top" if body.code_bytes + LOOP_END_BYTES <= CONDITIONAL_REACH else "bne_far .top"


class Thumb1Assembler(Assembler):
    signed_byte_load, byte_store = "load_signed_byte", "strb"

    def copy(self, result: str, source: str) -> None:
        if result != source:
            self(f"{'mov' if _is_high(result) or _is_high(source) else 'movs'} {result}, {source}")

    def plus(self, result: str, a: str, b: str) -> None:
        if any(map(_is_high, (result, a, b))):
            self(f"add {result}, {self._other_operand(result, *sorted((a, b), key=_is_high))}")
        else:
            self(f"adds {result}, {a}, {b}")

    def minus(self, result: str, a: str, b: str) -> None:
        self(f"subs {result}, {self.workable(a, result)}, {b}")

    def times(self, result: str, a: str, b: str) -> None:
        self(f"muls {result}, {self._other_operand(result, a, b)}")

    def shift(self, result: str, source: str, direction: Shift, bits: int) -> None:
        self(f"{_SHIFTS[direction]} {result}, {self.workable(source, result)}, #{bits}")

    def low_half(self, result: str, source: str) -> None:
        self(f"sxth {result}, {source}")

    def hold(self, value: str, limit: str) -> None:
        self(f"hold {value}, {limit}")

    def plus_unless_negative(self, total: str, a: str, step: str) -> None:
        self(f"add_unless_negative {total}, {a}, {step}")

    def workable(self, name: str, spare: str) -> str:
        if not _is_high(name):
            return name
        self.copy(spare, name)
        return spare

    def start_sums(self, sums: Sequence[str], value: str) -> dict[str, str]:
        for name in sums:
            self.copy(name, value)
        return {}

    def read_words(self, pointer: str, *names: str) -> None:
        for start in range(0, len(names), 2):
            self(f"ldm {pointer}!, {{{', '.join(names[start : start + 2])}}}")

    def read_bytes(self, pointer: str, names: Sequence[str]) -> Iterator[str]:
        """A word's outer bytes take one instruction each, and REV16 makes the inner ones outer."""
        word = f"{pointer}_word"
        for index, name in enumerate(names):
            if index % WORD == 0:
                self.read_words(pointer, word)
            elif index % WORD == 2:
                self(f"rev16 {word}, {word}")
            self(f"asrs {name}, {word}, #24" if index % 2 else f"sxtb {name}, {word}")
            yield name

    def while_negative(self, name: str) -> LoopForm:
        return LoopForm(head=[f"cmp {name}, #0", "bge .end"], foot=[f"cmp {name}, #0", "blt .top"])

    def unless_zero(self, name: str, addend: int) -> LoopForm:
        return LoopForm(head=[f"add_and_test {name}, #{addend}", "beq .end"])

    def _other_operand(self, result: str, a: str, b: str) -> str:
        """For an instruction whose result is one of its two operands: sets that, and returns the other."""
        if result == b:
            return a
        self.copy(result, a)
        return b


THUMB1 = Thumb1()
