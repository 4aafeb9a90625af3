import re
import subprocess

import numpy as np
import pytest

from tinycc.targets.machine import AssemblyError, Builder
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.toolchain import ASSEMBLER


def routine(*texts, parameters="int *x, int *w, int count"):
    asm = Builder(ESP32, parameters)
    for _ in asm.count_down("count"):
        asm(*texts)
    return asm.finish("test", "")


def trip_cycles(*texts):
    cycles = routine(*texts).cycles
    return cycles({"count": 2}) - cycles({"count": 1})


def loop_starts(lines):
    """Where in its word each zero-overhead loop's first instruction lies, as LLVM assembles them."""
    command = [ASSEMBLER, "-triple=xtensa", "-mcpu=esp32", "-show-encoding"]
    listing = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    position, starts = 0, []
    for mnemonic, encoding in re.findall(r"^\s*(\S+).*# encoding: \[(.*)\]", listing, re.MULTILINE):
        position = position * (mnemonic != "entry") + len(encoding.split(","))
        if mnemonic == "loopnez":
            starts.append(position % 4)
    return starts


def test_a_wait_for_a_load_is_filled_and_the_loop_is_aligned():
    lines = routine("l32i value, x, 0", "add value, value, value", "s32i value, w, 0", "addi x, x, 4").lines("f")
    assert list(lines) == [
        "entry a1, 16",
        "nop.n",
        "loopnez a4, .Lf_end0",
        "l32i.n a4, a2, 0",
        "addi.n a2, a2, 4",
        "add.n a4, a4, a4",
        "s32i.n a4, a3, 0",
        ".Lf_end0:",
        "retw",
    ]


def test_a_riding_load_delays_its_register_but_not_its_pointer_or_the_sum():
    products = [f"mula.da.ll.ldinc {m}, x, {m}, w" for m in ("m0", "m1")]
    assert trip_cycles(*products) == 3
    assert trip_cycles(products[0], "mula.da.hh m1, w", products[1], "mula.da.hh m0, w") == 4


def test_a_multiply_waits_for_a_write_of_the_accumulator():
    assert trip_cycles("wsr x, acclo", "mula.aa.ll x, w") == 4


def test_a_factor_cannot_be_in_the_wrong_pair_of_m_registers():
    with pytest.raises(AssemblyError, match="no form"):
        routine("mula.dd.ll m2, m0")


@pytest.mark.parametrize(("length", "branch"), [(80, "loopnez"), (81, "bnez"), (700, "beqz")])
def test_a_longer_loop_takes_a_branch_that_reaches(length, branch):
    lines = routine(*["s8i w, x, 0"] * length).lines("f")
    assert [line.split()[0] for line in lines if line.startswith(("loop", "b"))] == [branch]


def test_the_first_instruction_of_a_zero_overhead_loop_lies_within_one_word():
    lines = []
    for narrow, wide in np.ndindex(3, 4):
        asm = Builder(ESP32, "int *x, int count")
        asm(*["s32i x, x, 0"] * narrow, *["s8i x, x, 0"] * wide)
        for _ in asm.count_down("count"):
            asm("s8i x, x, 0")
        lines += asm.finish("test", "").lines(f"f{narrow}{wide}")
    assert set(loop_starts(lines)) == {0, 1}


def test_any_constant_is_built_from_immediates():
    edges = [0, 2047, 2048, -2049, 32639, 32640, 32768, -32897, 0x7FFF8000, 0x7FFFFFFF, 0x80000000, 0xFF00FF00]
    limits = {"movi": range(-2048, 2048), "addi": range(-128, 128), "addmi": range(-32768, 32768, 256), "slli": [16]}
    for value in [*edges, *np.random.default_rng(0).integers(0, 2**32, 300).tolist()]:
        built = 0
        for mnemonic, *_, operand in map(str.split, ESP32.constant("a2", value)):
            assert int(operand) in limits[mnemonic]
            built = built << 16 if mnemonic == "slli" else built + int(operand)
        assert (built - value) % 2**32 == 0
