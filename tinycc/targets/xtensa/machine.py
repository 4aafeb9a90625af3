"""Xtensa on the machine IR: its constants, loops and stack frames."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from tinycc.targets.machine import BodySize, Frame, Line, LoopForm, Machine, Pipeline, Table
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.layout import laid_out
from tinycc.targets.xtensa.table import CLASSES, ESP32_TIMING, scalar_rows

# The bytes of a body that each kind of loop reaches across, with room for the padding that GNU as adds.
LOOP_REACH, COMPARISON_REACH, ZERO_TEST_REACH = 240, 114, 1920

STACK_ALIGNMENT = 16
SPILL_BYTES = 16
"""At the top of every frame, where a window overflow saves an earlier function's registers."""


@dataclass(eq=False)
class Core(Machine):
    table: Table
    pipeline: Pipeline

    argument_registers = ("a2", "a3", "a4", "a5", "a6", "a7")
    frame_code_bytes = 8
    word_load, word_store, stack_pointer = "l32i", "s32i", "a1"

    def address(self, pointer: str, offset: str) -> str:
        return f"{pointer}, {offset}"

    def constant(self, name: str, number: int) -> Sequence[str]:
        """Without a literal pool, which assemblers place in different ways."""
        number = _signed(number, 32)
        if number == _signed(number, 12):
            return [f"movi {name}, {number}"]
        low = _signed(number, 8)
        middle = _signed(number - low, 16)
        if number == low + middle:
            return [f"movi {name}, {low}", f"addmi {name}, {name}, {middle}"]
        high = _signed((number - low - middle) >> 16, 16)
        return [*self.constant(name, high), f"slli {name}, {name}, 16", *_add_parts(name, name, middle, low)]

    def add(self, result: str, source: str, number: int) -> Sequence[str]:
        parts = _parts(number)
        if parts is None or all(parts):
            return [f"add {result}, {source}, ={number}"]
        return _add_parts(result, source, *parts)

    def without_constant(self, text: str, number: int, spare: str) -> Sequence[str]:
        mnemonic, result, source, *_ = text.replace(",", "").split()
        if mnemonic == "add" and source[0] != "=" and (parts := _parts(number)):
            return _add_parts(result, source, *parts)
        return super().without_constant(text, number, spare)

    def count_down(self, counter: str, body: BodySize, may_be_zero: bool) -> LoopForm:
        """Only a loop that is too long to be a zero-overhead one uses its counter up."""
        if is_zero_overhead(body):
            return LoopForm(head=[f"loopnez {counter}, .end"])
        step = [f"addi {counter}, {counter}, -1"]
        if body.code_bytes <= ZERO_TEST_REACH:
            return LoopForm([f"beqz {counter}, .end"] if may_be_zero else [], step, [f"bnez {counter}, .top"])
        head = [f"bnez {counter}, .top", "j .end"] if may_be_zero else []
        return LoopForm(head, step, [f"beqz {counter}, .end", "j .top"])

    def until(self, pointer: str, limit: str, body: BodySize) -> LoopForm:
        if body.code_bytes <= COMPARISON_REACH:
            return LoopForm(foot=[f"bne {pointer}, {limit}, .top"])
        return LoopForm(foot=[f"beq {pointer}, {limit}, .end", "j .top"])

    def frame(self, used: Set[str], stack_bytes: int) -> Frame:
        """The register window saves the caller's registers."""
        size = ceil_divide(stack_bytes, STACK_ALIGNMENT) * STACK_ALIGNMENT + SPILL_BYTES
        return Frame([f"entry a1, {size}"], ["retw"], size)

    def directives(self, symbol: str) -> Sequence[str]:
        return [f".type {symbol}, @function"]

    def lay_out(self, lines: Sequence[Line | str]) -> Sequence[str]:
        return laid_out(lines)


def is_zero_overhead(body: BodySize) -> bool:
    return body.code_bytes <= LOOP_REACH and not body.has_loops


def _signed(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def _parts(number: int) -> tuple[int, int] | None:
    """What ADDMI and ADDI must add, if they can make the number."""
    low = _signed(number, 8)
    return (number - low, low) if number - low == _signed(number - low, 16) else None


def _add_parts(result: str, source: str, middle: int, low: int) -> list[str]:
    texts = []
    for mnemonic, part in (("addmi", middle), ("addi", low)):
        if part:
            texts.append(f"{mnemonic} {result}, {source}, {part}")
            source = result
    return texts if source == result else [f"mov {result}, {source}"]


ESP32 = Core(Table(CLASSES, scalar_rows(ESP32_TIMING)), Pipeline(call_cycles=ESP32_TIMING.call, lookahead=32))
"""The scalar kernels are scheduled for it on the ESP32-S3 too, whose latencies are shorter."""
