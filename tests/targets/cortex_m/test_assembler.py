import re

import pytest

from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.assembler.scheduler import OutOfRegisters


def listing(asm):
    """Between the prologue and the epilogue."""
    return re.findall(r'"  (.*)\\n"', asm.finish("test", "").routine.source)[1:-1]


def test_loads_move_in_beside_multiplies():
    asm = Assembler(Core.M7, "int *x, int sum")
    for index in range(20):
        asm.load("ldr", "word", "x", 4 * index)
        asm("mla sum, word, word, sum")
    asm.store("str", "sum", "x")
    empty = Assembler(Core.M7, "int x").finish("empty", "")
    assert asm.finish("test", "").cycles() - empty.cycles() < 25


def test_beside_extends_a_multiply_waits_two_cycles_for_its_load():
    """Silicon needs that, and LLVM's model does not show it."""
    cycles = []
    for last in ("sxtb16 other, other", "add other, other, other"):
        asm = Assembler(Core.M7, "int *x, int other")
        asm(last)
        for _ in range(10):
            asm.load("ldr", "x", "x")
            asm("mul x, x, x")
        asm.store("str", "other", "x")
        cycles.append(asm.finish("test", "").cycles())
    assert cycles[0] - cycles[1] == 10


def test_pointers_move_once_a_trip():
    asm = Assembler(Core.M4, "int *x, int value")
    for _ in asm.repeat(9, unroll=2):
        asm.store("str", "value", "x")
        asm.advance("x", 4)
    stores = ["str r1, [r0, #0]", "str r1, [r0, #4]"]
    assert listing(asm)[1:] == [*stores, "add r0, r0, #8", "subs r2, r2, #1", listing(asm)[-2], stores[0]]


def test_far_offsets_move_the_pointer():
    asm = Assembler(Core.M4, "int *x, int value")
    asm.store("str", "value", "x", 8192)
    asm.store("str", "value", "x", 8196)
    assert listing(asm) == ["add r0, r0, #8192", "str r1, [r0, #0]", "str r1, [r0, #4]"]


def test_unused_results_are_dropped():
    asm = Assembler(Core.M7, "int *x")
    asm.constant("unused", 1 << 20)
    asm.load("ldr", "also_unused", "x")
    assert listing(asm) == []


def test_cycles_follow_the_trips():
    asm = Assembler(Core.M4, "int *x, int count")
    for _ in asm.count_down("count"):
        asm.store("str", "count", "x")
    function = asm.finish("test", "")
    assert function.cycles(count=11) - function.cycles(count=1) == 10 * 5


@pytest.mark.parametrize("count", [13, 14])
def test_fourteen_registers(count):
    asm = Assembler(Core.M7, "int *x")
    for access in ("ldr", "str"):
        for index in range(count):
            asm.load(access, f"value{index}", "x", 4 * index)
    if count == 14:
        with pytest.raises(OutOfRegisters):
            listing(asm)
    else:
        assert len(listing(asm)) == 26
