"""A made-up instruction set with one of everything: a load delay, vectors, even registers and a hardware loop."""

from textwrap import dedent

from tinycc.targets.machine import Builder, Frame, LoopForm, Machine, Memory, Pipeline, RegisterClass, Row, Table

VECTOR_UNIT = 1
CLASSES = {
    "r": RegisterClass(("r0", "r1", "r2", "r3", "r4", "r5"), fixed=("sp",)),
    "even": RegisterClass(("r0", "r2", "r4")),
    "q": RegisterClass(("q0", "q1", "q2"), prefix="q_"),
    "s": RegisterClass(("s0", "s1", "s2", "s3", "s4", "s5"), prefix="s_"),
}
ROWS = (
    Row("add mul", "<=r>, <r>, <r>"),
    Row("adds", "<=r>, <r>, <i>", implicit="<=flags>"),
    Row("addi", "<=r>, <r>, <-128..127>"),
    Row("li", "<=r>, <i>"),
    Row("ld", "<=r>, <0..60/4>(<r>)", latency=3, memory=Memory.LOAD),
    Row("st", "<r>, <0..60/4>(<r>)", memory=Memory.STORE),
    Row("mac", "<r>, <r>", latency=2, implicit="<+acc late>"),
    Row("take", "<=r>", implicit="<acc>"),
    Row("fld", "<=s>, <i>(<r>)", memory=Memory.LOAD),
    Row("fst", "<s>, <i>(<r>)", memory=Memory.STORE),
    Row("vld", "<=q>, (<+r>)+", latency=2, memory=Memory.LOAD),
    Row("vst", "<q>, (<+r>)+", memory=Memory.STORE),
    Row("vrev", "<=&q>, <q>", units=VECTOR_UNIT, busy=2),
    Row("vsum", "<+even>, <q>"),
    Row("vzero", "<=q>", size=2, encode=lambda _, operands: bytes([0xF0, int(operands[0][1:])])),
    Row("loop beqz bnez", "<r>, <label>", cycles=2),
    Row("bne", "<r>, <r>, <label>", cycles=2),
)


class Toy(Machine):
    table = Table(CLASSES, ROWS, ["flags"], {f"q{i}": (f"s{2 * i}", f"s{2 * i + 1}") for i in range(3)})
    pipeline = Pipeline(call_cycles=0)
    argument_registers = ("r0", "r1", "r2")
    frame_code_bytes = 0
    word_load, word_store, stack_pointer = "ld", "st", "sp"

    def address(self, pointer, offset):
        return f"{offset}({pointer})"

    def constant(self, name, number):
        return [f"li {name}, {number}"]

    def add(self, result, source, number):
        return [f"addi {result}, {source}, {number}" if abs(number) < 128 else f"add {result}, {source}, ={number}"]

    def count_down(self, counter, body, may_be_zero):
        if body.code_bytes <= 16 and not body.has_loops:
            return LoopForm(head=[f"loop {counter}, .end"])
        head = [f"beqz {counter}, .end"] if may_be_zero else []
        return LoopForm(head, [f"addi {counter}, {counter}, -1"], [f"bnez {counter}, .top"])

    def until(self, pointer, limit, body):
        return LoopForm(foot=[f"bne {pointer}, {limit}, .top"])

    def frame(self, used, stack_bytes):
        return Frame([f"enter {stack_bytes}"] if stack_bytes else [], [], stack_bytes)

    def directives(self, symbol):
        return []


TOY = Toy()


def builder(parameters, text="", **options):
    asm = Builder(TOY, parameters, **options)
    asm(*lines(text))
    return asm


def lines(text):
    return [line for line in dedent(text).replace("; ", "\n").split("\n") if line]


def assembled(asm):
    return list(asm.finish("test", "").lines(""))


def cycles(asm, **arguments):
    return asm.finish("test", "").cycles(arguments)
