from tests.targets.machine.toy import assembled, builder, cycles, lines
from tinycc.targets.machine import LoopForm


def test_pointers_move_once_a_trip():
    asm = builder("int32_t *x, int value")
    for _ in asm.repeat(9, unroll=2):
        asm.store("st", "value", "x")
        asm.advance("x", 4)
    assert str(asm).split("\n") == lines("""
        li trips0, 4
        loop trips0, .end
        loop 4:
          st value, 0(x)
          st value, 4(x)
          addi x, x, 8
        st value, 0(x)""")
    assert assembled(asm) == lines(
        "li r2, 4; loop r2, .L_end0; st r1, 0(r0); st r1, 4(r0); addi r0, r0, 8; .L_end0:; st r1, 0(r0)"
    )


def test_far_offsets_move_the_pointer():
    asm = builder("int32_t *x, int value")
    asm.store("st", "value", "x", 100)
    asm.store("st", "value", "x", 104)
    assert assembled(asm) == lines("addi r0, r0, 100; st r1, 0(r0); st r1, 4(r0)")


def test_a_long_loop_branches_and_can_keep_its_counter_on_the_stack():
    asm = builder("int32_t *x, int count")
    for _ in asm.count_down("count", spill=True):
        asm(*["st x, 0(x)"] * 5)
    found = [line for line in assembled(asm) if line != "st r0, 0(r0)"]
    assert found == lines(
        "enter 4; st r1, 0(sp); .L_top0:; ld r1, 0(sp); addi r1, r1, -1; st r1, 0(sp); bnez r1, .L_top0"
    )


def test_arguments_beyond_the_registers_are_restored():
    asm = builder("int32_t *x, int b, int c, int d, int e", stack_bytes=8)
    asm.restore("e")
    asm("st e, 0(x)")
    assert assembled(asm) == lines("enter 8; ld r1, 12(sp); st r1, 0(r0)")


def test_cycles_follow_the_arguments():
    asm = builder("int32_t *x, int rows, int columns")
    for _ in asm.count_down("rows"):
        for _ in asm.count_down("columns", lambda given: given["columns"] // 2):
            asm("st x, 0(x)")
    assert cycles(asm, rows=3, columns=20) == 3 * (2 + 10 + 3)


def test_a_trip_waits_for_the_load_that_ends_the_one_before():
    asm = builder("int32_t *x, int count")
    for _ in asm.count_down("count"):
        asm("st x, 0(x)", "ld x, 4(x)")
    assert cycles(asm, count=11) - cycles(asm, count=1) == 10 * 4


def test_what_follows_a_condition_is_in_the_same_register_either_way():
    asm = builder("int32_t *x, int flag", "li value, 1")
    with asm.capture() as body:
        asm("ld other, 0(x)", "add value, other, other")
    asm.loop(LoopForm(head=["beqz flag, .end"]), body, trips=0.5)
    asm("st value, 0(x)")
    assert assembled(asm) == lines("li r2, 1; beqz r1, .L_end0; ld r1, 0(r0); add r2, r1, r1; .L_end0:; st r2, 0(r0)")


def test_a_value_survives_leaving_a_loop_early():
    asm = builder("int32_t *x")
    for _ in asm.walk("x", 8, 4):
        asm("ld value, 0(x)", "beqz value, .end", "ld value, 4(x)")
    asm("st value, 0(x)")
    assert assembled(asm) == lines("""
        addi r1, r0, 32; .L_top0:; ld r2, 0(r0); beqz r2, .L_end0; ld r2, 4(r0); addi r0, r0, 4
        bne r0, r1, .L_top0; .L_end0:; st r2, 0(r0)""")


def test_the_busiest_constants_get_the_spare_registers():
    asm = builder("int32_t *x, int count, int a", "ld b, 0(x)")
    for _ in asm.count_down("count"):
        asm("mul a, a, =5", "mul a, a, =-7", "mul b, b, =-7", "mul b, b, =9")
    asm("st a, 0(x)", "st b, 4(x)")
    found = assembled(asm)
    top = found.index(".L_top0:")
    assert [[line[7:] for line in part if line[:2] == "li"] for part in (found[:top], found[top:])] == [
        ["-7"],
        ["5", "9"],
    ]
