"""RV32IM on the machine IR: its table, its idioms, and its spelling of the scalar kernels' operations.

Sizes count on the compressed instructions that all these chips have, where any registers allow them.
"""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from tinycc.kernel.analysis import Prices
from tinycc.targets.machine import BodySize, Frame, LoopForm, Memory, Pipeline, RegisterClass, Row, Table
from tinycc.targets.scalar.assembler import WORD, Assembler, Core, Shift


class Timing(NamedTuple):
    """In cycles. Any other instruction takes one."""

    load_to_use: int
    taken_branch: int
    multiply_high: int
    divide: int


ESPRESSIF_TIMING = Timing(load_to_use=2, taken_branch=3, multiply_high=5, divide=33)
"""Assumed: Espressif publishes none."""
HAZARD3_TIMING = Timing(load_to_use=2, taken_branch=2, multiply_high=1, divide=18)

ARGUMENTS = tuple(f"a{number}" for number in range(8))
TEMPORARIES = tuple(f"t{number}" for number in range(7))
SAVED = (*(f"s{number}" for number in range(12)), "ra")
IMMEDIATES = range(-2048, 2048)
STACK_ALIGNMENT = 16

_ADDRESS, _SLOT = "<-2048..2047>(<r>)", "<0..252/4>(sp)"
_BRANCH = ESPRESSIF_TIMING.taken_branch
TABLE = Table(
    {"r": RegisterClass((*ARGUMENTS, *TEMPORARIES, *SAVED))},
    (
        Row("add sub mul", "<=r>, <r>, <r>"),
        Row("add_to", "<+r>, <r>", size=2),
        Row("addi", "<=r>, <r>, <-2048..2047>"),
        Row("slli srai srli", "<=r>, <r>, <1..31>"),
        Row("mv", "<=r>, <r>", size=2),
        Row("lui", "<=r>, <0..1048575>"),
        Row("li", "<=r>, <-2048..2047>"),
        Row("lw", f"<=r>, {_SLOT}", ESPRESSIF_TIMING.load_to_use, size=2, memory=Memory.LOAD),
        Row("sw", f"<r>, {_SLOT}", size=2, memory=Memory.STORE),
        Row("lb lw", f"<=r>, {_ADDRESS}", ESPRESSIF_TIMING.load_to_use, memory=Memory.LOAD),
        Row("sb sw", f"<r>, {_ADDRESS}", memory=Memory.STORE),
        Row("beqz bgez bltz", "<r>, <label>", cycles=_BRANCH),
        Row("bnez", "<r>, <label>", cycles=_BRANCH, size=8),
        Row("bne", "<r>, <r>, <label>", cycles=_BRANCH, size=8),
        Row("hold", "<+r>, <r>", cycles=_BRANCH, size=12),
        Row("add_unless_negative", "<+r>, <r>", cycles=_BRANCH, size=8),
    ),
)
MACROS = {
    "add_to": ("add {0}, {0}, {1}",),
    "hold": ("bgeu {1}, {0}, 1f", "sgtz {0}, {0}", "mul {0}, {0}, {1}", "1:"),
    "add_unless_negative": ("bltz {0}, 1f", "add {0}, {0}, {1}", "1:"),
}
_SHIFTS = {"left": "slli", "right": "srai", "right unsigned": "srli"}


class Riscv(Core):
    table, macros, pipeline = TABLE, MACROS, Pipeline(call_cycles=20, lookahead=6)
    argument_registers = ARGUMENTS
    frame_code_bytes = 4 * len(SAVED) + 10
    word_load, word_store, stack_pointer = "lw", "sw", "sp"

    prices = Prices(operation=1.4, staged_byte=0.7)
    byte_order = (0,)
    lane_tiles, compact_tile = ((2, 3), (3, 2), (1, 4)), (2, 2)
    dense_channels, depthwise_outputs = 16, 12
    held_weights, epilogue_registers = 8, 10
    unrolled_products = 170

    def assembler(self, parameters: str) -> Assembler:
        return RiscvAssembler(self, parameters)

    def address(self, pointer: str, offset: str) -> str:
        return f"{offset}({pointer})"

    def constant(self, name: str, number: int) -> Sequence[str]:
        low = (number + 2048) % 4096 - 2048
        if not (high := (number - low) >> 12 & 0xFFFFF):
            return [f"li {name}, {low}"]
        return [f"lui {name}, {high}", *([f"addi {name}, {name}, {low}"] if low else [])]

    def add(self, result: str, source: str, number: int) -> Sequence[str]:
        if number in IMMEDIATES:
            return [f"addi {result}, {source}, {number}"]
        return [*self.constant("addend", number), f"add {result}, {source}, addend"]

    def count_down(self, counter: str, body: BodySize, may_be_zero: bool) -> LoopForm:
        head = [f"beqz {counter}, .end"] if may_be_zero else []
        return LoopForm(head, [f"addi {counter}, {counter}, -1"], [f"bnez {counter}, .top"])

    def until(self, pointer: str, limit: str, body: BodySize) -> LoopForm:
        return LoopForm(foot=[f"bne {pointer}, {limit}, .top"])

    def frame(self, used: Set[str], stack_bytes: int) -> Frame:
        saved = {x: stack_bytes + WORD * index for index, x in enumerate(x for x in SAVED if x in used)}
        size = stack_bytes + WORD * len(saved)
        size += -size % STACK_ALIGNMENT
        if not size:
            return Frame([], ["ret"], 0)
        prologue = [f"addi sp, sp, -{size}", *(f"sw {x}, {offset}(sp)" for x, offset in saved.items())]
        epilogue = [*(f"lw {x}, {offset}(sp)" for x, offset in saved.items()), f"addi sp, sp, {size}", "ret"]
        return Frame(prologue, epilogue, size)

    def directives(self, symbol: str) -> Sequence[str]:
        return (f".type {symbol}, @function",)


class RiscvAssembler(Assembler):
    signed_byte_load, byte_store = "lb", "sb"

    def copy(self, result: str, source: str) -> None:
        self(f"mv {result}, {source}")

    def plus(self, result: str, a: str, b: str) -> None:
        if result in (a, b):
            self(f"add_to {result}, {b if result == a else a}")
        else:
            self(f"add {result}, {a}, {b}")

    def minus(self, result: str, a: str, b: str) -> None:
        self(f"sub {result}, {a}, {b}")

    def times(self, result: str, a: str, b: str) -> None:
        self(f"mul {result}, {a}, {b}")

    def shift(self, result: str, source: str, direction: Shift, bits: int) -> None:
        self(f"{_SHIFTS[direction]} {result}, {source}, {bits}")

    def low_half(self, result: str, source: str) -> None:
        self(f"slli {result}, {source}, 16", f"srai {result}, {result}, 16")

    def hold(self, value: str, limit: str) -> None:
        self(f"hold {value}, {limit}")

    def plus_unless_negative(self, total: str, a: str, step: str) -> None:
        self(f"add_to {total}, {a}", f"add_unless_negative {total}, {step}")

    def workable(self, name: str, spare: str) -> str:
        return name

    def start_sums(self, sums: Sequence[str], value: str) -> dict[str, str]:
        return dict.fromkeys(sums, value)

    def read_words(self, pointer: str, *names: str) -> None:
        for name in names:
            self.load("lw", name, pointer)
            self.advance(pointer, WORD)

    def read_bytes(self, pointer: str, names: Sequence[str]) -> Iterator[str]:
        for name in names:
            self.load("lb", name, pointer)
            self.advance(pointer, 1)
            yield name

    def while_negative(self, name: str) -> LoopForm:
        return LoopForm(head=[f"bgez {name}, .end"], foot=[f"bltz {name}, .top"])

    def unless_zero(self, name: str, addend: int) -> LoopForm:
        return LoopForm(head=[f"addi {name}, {name}, {addend}", f"beqz {name}, .end"])


RV32 = Riscv()
