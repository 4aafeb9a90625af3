"""The machine IR: assembly routines written with named registers, then scheduled, costed and given real ones.

An instruction set is a `Table` of its instructions, a `Pipeline` rule, and a `Machine` that spells out its constants,
loops and stack frames.
A kernel writes its routine with a `Builder`, and gets an `Assembly` for the kernel IR to call.
"""

from tinycc.targets.machine.builder import Builder
from tinycc.targets.machine.instruction import Form, Line, Table
from tinycc.targets.machine.machine import BodySize, Frame, LoopForm, Machine
from tinycc.targets.machine.pipeline import Pipeline
from tinycc.targets.machine.rows import AssemblyError, Memory, OutOfRegisters, RegisterClass, Row

__all__ = [
    "AssemblyError",
    "BodySize",
    "Builder",
    "Form",
    "Frame",
    "Line",
    "LoopForm",
    "Machine",
    "Memory",
    "OutOfRegisters",
    "Pipeline",
    "RegisterClass",
    "Row",
    "Table",
]
