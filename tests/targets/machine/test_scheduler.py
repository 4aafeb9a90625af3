import random

import pytest

from tests.targets.machine.toy import assembled, builder, cycles, lines
from tinycc.targets.machine import OutOfRegisters

COPY_TWO = "ld a, 0(x); st a, 0(y); ld a, 4(x); st a, 4(y)"


def test_a_load_fills_the_wait_for_another():
    asm = builder("int32_t *x, int32_t *y", COPY_TWO, may_alias=False)
    assert assembled(asm) == lines("ld r2, 0(r0); ld r0, 4(r0); st r2, 0(r1); st r0, 4(r1)")
    assert cycles(asm) == 5


def test_no_load_passes_a_store_that_it_may_alias():
    asm = builder("int32_t *x, int32_t *y", "ld a, 0(x); st a, 0(y); vld q_a, (x)+; vst q_a, (y)+")
    assert assembled(asm) == lines("ld r2, 0(r0); st r2, 0(r1); vld q0, (r0)+; vst q0, (r1)+")


def test_implicit_registers_keep_their_order_and_their_delays():
    asm = builder("int32_t *x", "mac x, x; mac x, x; take a; mac x, x; st a, 0(x)")
    assert assembled(asm) == lines("mac r0, r0; mac r0, r0; take r1; mac r0, r0; st r1, 0(r0)")
    assert cycles(asm) == 6


def test_unused_results_and_flags_are_dropped():
    asm = builder("int32_t *x", "ld unused, 0(x); adds a, x, 1; adds b, x, 2")
    assert assembled(asm) == ["adds r0, r0, 2"]


def test_other_work_goes_between_two_uses_of_a_busy_unit():
    asm = builder("int32_t *x", "vrev q1, q0; vrev q2, q0; st x, 0(x)")
    assert assembled(asm) == lines("vrev q1, q0; st r0, 0(r0); vrev q2, q0")


def test_an_early_clobber_shares_no_register_with_its_source():
    asm = builder("int32_t *x", "vld q_a, (x)+; vrev q_a, q_a; vst q_a, (x)+")
    assert assembled(asm)[1] == "vrev q1, q0"


def test_even_registers_are_left_for_those_that_need_them():
    asm = builder("int32_t *x", "li a, 1; li sum, 0; vsum sum, q0; st sum, 0(x); st a, 4(x)")
    assert assembled(asm)[:3] == lines("li r1, 1; li r2, 0; vsum r2, q0")


def test_a_register_named_outright_keeps_those_that_overlap_it():
    asm = builder("int32_t *x", "fld s1, 0(x); vld q_a, (x)+; vst q_a, (x)+; fst s1, 0(x)")
    assert assembled(asm)[1] == "vld q1, (r0)+"


@pytest.mark.parametrize(
    ("load", "store", "most"), [("ld a{}, 0(x)", "st a{}, 0(x)", 5), ("vzero q_{}", "vsum x, q_{}", 3)]
)
def test_each_class_runs_out_by_itself(load, store, most):
    def holding(count):
        return builder(
            "int32_t *x", "; ".join(text.format(i) for text in (load, store, "st x, 0(x)") for i in range(count))
        )

    assert len(assembled(holding(most))) == 3 * most
    with pytest.raises(OutOfRegisters):
        assembled(holding(most + 1))


def _run(texts, registers):
    """The memory that straight-line code leaves."""
    memory = {address: address + 1 for address in range(0, 64, 4)}
    for text in texts:
        mnemonic, first, second, *rest = text.replace(",", "").replace("(", " ").replace(")", "").split()
        if mnemonic == "ld":
            registers[first] = memory[int(second) + registers[rest[0]]]
        elif mnemonic == "st":
            memory[int(second) + registers[rest[0]]] = registers[first]
        else:
            registers[first] = (3 * registers[second] + registers[rest[0]]) % 65521
    return memory


@pytest.mark.parametrize("seed", range(20))
def test_random_code_keeps_its_meaning_with_every_register_in_use(seed):
    chance, names = random.Random(seed), "abcde"
    texts = [f"ld {name}, {4 * index}(x)" for index, name in enumerate(names)]
    for _ in range(60):
        (a, b, c), at = chance.choices(names, k=3), 4 * chance.randrange(16)
        texts.append(chance.choice([f"ld {a}, {at}(x)", f"st {a}, {at}(x)", f"add {a}, {b}, {c}"]))
    assert _run(assembled(builder("int32_t *x", "; ".join(texts))), {"r0": 0}) == _run(texts, {"x": 0})
