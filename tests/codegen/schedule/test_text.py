"""Text in, text out. Each layer has one made-up kernel, so that only the schedule and the plan are under test."""

from textwrap import dedent

from tinycc.codegen.schedule.choices import Choice
from tinycc.codegen.schedule.cores import Split
from tinycc.codegen.schedule.groups import Group
from tinycc.codegen.schedule.layers import Candidates
from tinycc.codegen.schedule.lowering import lower
from tinycc.codegen.schedule.program import Program
from tinycc.codegen.schedule.text import memory_text, schedule_text
from tinycc.compiler.text import parse
from tinycc.kernel.contract import Kernel
from tinycc.targets.host import PLAIN_C

GRAPH = """tinycc-ir 1
input %x: float32[1,6,2,4]
%a: float32[1,6,2,4] = elementwise(%x, function="abs")
%b: float32[1,4,2,4] = pool(%a, kind="max", window=Window(size=(3, 1)))
%c: float32[1,4,2,4] = elementwise(%b, function="neg")
output %c
"""
KERNEL = Kernel("made up", generate=None, cost=lambda rows: rows, scratch_bytes=20, channel_multiple=2)


def program(*groups, alignment=4):
    """Each group is a list with a height of band and a split for each of its layers."""
    network = lower(parse(GRAPH), lambda node: Candidates(node.op.banding(node.signature), [KERNEL]), alignment)
    layers, made = iter(network.layers), []
    for group in groups:
        choices = [Choice(next(layers), (KERNEL,), split) for _, split in group]
        made.append(Group([x.layer for x in choices], choices, [rows for rows, _ in group]))
    return Program(network, made, PLAIN_C)


def test_fused_layers_take_turns_and_slide_their_line_buffer():
    fused = program([(6, Split.NONE), (2, Split.NONE)], [(4, Split.NONE)], alignment=16)
    assert schedule_text(fused) == dedent("""\
        group 0
          layer 0 "a": elementwise -> float32[1,6,2,4]
            kernel: made up
            bands: 1 of 4 rows + 1 of 2 rows
          layer 1 "b": pool -> float32[1,4,2,4]
            kernel: made up
            bands: 2 of 2 rows
        group 1
          layer 2 "c": elementwise -> float32[1,4,2,4]
            kernel: made up
            bands: 1 of 4 rows
        steps
          0: layer 0, rows 0:4
          1: layer 1, rows 0:2
          2: move arena[384:448] to 320
          3: layer 0, rows 4:6
          4: layer 1, rows 2:4
          5: layer 2, rows 0:4
        """)
    assert memory_text(fused) == dedent("""\
        arena of 480 bytes, 0 of state; lower bound 480
          arena[0:192] tensor "x": start to group 0
          arena[192:320] tensor "b": group 0 to group 1
          arena[320:448] line "a": group 0
          arena[448:480] working "scratch": group 0
          arena[0:128] tensor "c": group 1 to end
          arena[128:160] working "scratch": group 1
        """)


def test_each_core_waits_for_the_other_but_not_for_its_twin():
    shared = program([(6, Split.ROWS)], [(4, Split.ROWS)], [(4, Split.CHANNELS)])
    assert schedule_text(shared).split("steps\n")[1].splitlines() == [
        "  0: layer 0, rows 0:3; core 0",
        "  1: layer 0, rows 3:6; core 1",
        "  2: layer 1, rows 0:2; core 0 after step 1",
        "  3: layer 1, rows 2:4; core 1 after step 0",
        "  4: layer 2, rows 0:4, channels 0:2; core 0 after step 3",
        "  5: layer 2, rows 0:4, channels 2:4; core 1 after step 2",
    ]
