import pytest

from tests.targets.machine.toy import TOY, assembled, builder
from tinycc.targets.machine import AssemblyError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("div a, x, x", "unknown mnemonic"),
        ("add a, x", "no form of add"),
        ("add a, x, q_vector", "no form of add"),
        ("vld plain, (x)+", "no form of vld"),
        ("vsum r1, q0", "no form of vsum"),
        ("add =1, x, x", "no form of add"),
        ("st x, 2(x)", "2 is out of range"),
        ("st x, 64(x)", "64 is out of range"),
        ("st never_set, 0(x)", "`never_set` is read before it is written"),
        ("vsum y, q0; st y, 0(x)", "`y` cannot be used in r1"),
        ("vld q_a, (x)+; fld s_b, 0(x); vst q_a, (x)+", "overlap"),
        ("beqz x, .end", "must be in a loop"),
    ],
)
def test_what_the_table_does_not_allow_is_an_error(text, message):
    with pytest.raises(AssemblyError, match=message):
        assembled(builder("int32_t *x, int y", text))


def test_instructions_that_differ_only_in_numbers_share_a_form():
    first, second = TOY.table.parse("ld a1, 4(x)"), TOY.table.parse("ld a1, 0x10(x)")
    assert first.form is second.form
    assert (first.numbers, second.numbers) == ((4,), (16,))


def test_an_instruction_with_an_encoding_becomes_bytes():
    asm = builder("int32_t *x", "vzero q_a; vzero q_b; vst q_b, (x)+; vst q_a, (x)+")
    assert assembled(asm)[:2] == [".byte 0xf0, 0x00 /* vzero q0 */", ".byte 0xf0, 0x01 /* vzero q1 */"]
    assert asm.finish("test", "").code_bytes == 12
