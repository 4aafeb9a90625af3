from tinycc.targets.cortex_m.assembler import M4, M7, Assembler


def cycles(asm):
    return asm.finish("test", "").cycles({}) - asm.machine.pipeline.call_cycles


def test_loads_move_in_beside_multiplies():
    asm = Assembler(M7, "int32_t *x, int sum")
    for index in range(20):
        asm.load("ldr", "word", "x", 4 * index)
        asm("mla sum, word, word, sum")
    asm.store("str", "sum", "x")
    assert cycles(asm) < 25


def test_beside_extends_a_multiply_waits_two_cycles_for_its_load():
    """Silicon needs that, and LLVM's model does not show it."""
    found = []
    for last in ("sxtb16 other, other", "add other, other, other"):
        asm = Assembler(M7, "int32_t *x, int other")
        asm(last)
        for _ in range(10):
            asm.load("ldr", "x", "x")
            asm("mul x, x, x")
        asm.store("str", "other", "x")
        found.append(cycles(asm))
    assert found[0] - found[1] == 10


def test_on_the_m4_a_run_of_loads_takes_one_cycle_more():
    asm = Assembler(M4, "int32_t *x")
    asm("ldr a, [x, #0]", "ldr b, [x, #4]", "add a, a, b", "str a, [x, #0]")
    assert cycles(asm) == 5


def test_only_the_registers_in_use_are_saved():
    asm = Assembler(M4, "int32_t *x, int a, int b, int c, int fifth")
    asm.restore("fifth")
    asm("mla a, a, b, fifth", "add a, a, c", "str a, [x, #0]")
    lines = asm.finish("test", "").lines("test")
    assert [*lines[:2], lines[-1]] == ["push {lr}", "ldr r12, [sp, #4]", "pop {pc}"]
