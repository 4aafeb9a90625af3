"""Writes kernel IR as C99 that is also C++."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tinycc.kernel import operators as op
from tinycc.kernel.build import assign, loop
from tinycc.kernel.expressions import Apply, Const, Expr, Var
from tinycc.kernel.printer import assignment_text, expression_text
from tinycc.kernel.statements import (
    Assembly,
    Assign,
    Barrier,
    Block,
    Call,
    Comment,
    Evaluate,
    For,
    Function,
    If,
    Let,
    Scope,
    Stage,
    Statement,
    Walk,
    everything,
)
from tinycc.kernel.types import FLOAT, VOID

PREFIX = "tinycc_"
"""Every name and file of runtime_c starts with this. In a model's folder, the model's name stands in its place."""
CORES_HEADER = "tinycc_cores.h"
COMMENT_WIDTH = 114


def runtime_headers(function: Function) -> list[str]:
    """The files of runtime_c that the function itself needs."""
    headers = [op.MEMORY_HEADER]
    for statement in everything(function.body):
        if isinstance(statement, Barrier):
            headers.append(CORES_HEADER)
        headers += (x.operator.header for x in statement.parts if isinstance(x, Apply))
    return list(dict.fromkeys(filter(None, headers)))


def renamed(text: str, model: str) -> str:
    """A name or a file of runtime_c, as it stands in a model's folder."""
    return text.replace(PREFIX, f"{model}_").replace(PREFIX.upper(), f"{model.upper()}_")


@dataclass(frozen=True)
class CWriter:
    model: str
    """The name that starts every symbol."""
    symbol: Callable[[Function | Assembly], str]

    def rename(self, runtime_name: str) -> str:
        return renamed(runtime_name, self.model)

    def prototype(self, routine: Function | Assembly) -> str:
        parameters = ", ".join(self.rename(x.type.declare("")) + x.name for x in routine.parameters)
        return f"void {self.symbol(routine)}({parameters or 'void'})"

    def definition(self, routine: Function | Assembly, linkage: str = "static", section: str = ".text") -> str:
        """With its comment. Assembly has its own part of `section`, so that the linker can drop it."""
        wrapped = (line for text in routine.summary.strip().split("\n") for line in textwrap.wrap(text, COMMENT_WIDTH))
        comment = "/* " + "\n * ".join(wrapped) + " */"
        if isinstance(routine, Function):
            head = f"{linkage} {self.prototype(routine)} {{".lstrip()
            return "\n".join([comment, head, self.rename("    TINYCC_WRITES_MEMORY();"), *self.body(routine), "}"])
        symbol = self.symbol(routine)
        entry = [".p2align 2", f".global {symbol}", *routine.directives(symbol), f"{symbol}:"]
        code = [line if line.endswith(":") else f"  {line}" for line in routine.lines(symbol)]
        lines = [
            f'.pushsection {section}.{symbol},\\"ax\\"',
            *entry,
            *code,
            f".size {symbol}, . - {symbol}",
            ".popsection",
        ]
        quoted = "\n".join(f'    "{line}\\n"' for line in lines)
        # The label keeps C++ from mangling the name.
        declaration = f'{self.prototype(routine)} __asm__("{symbol}");'
        return f"{comment}\n{declaration}\n{self.rename('TINYCC_ASSEMBLY')}({symbol},\n{quoted})"

    def body(self, function: Function) -> Iterator[str]:
        return self._indented(function.body, function.assigned)

    def _text(self, expr: Expr) -> str:
        return expression_text(expr, self.rename)

    def _indented(self, body: Block, assigned: frozenset[str]) -> Iterator[str]:
        return (f"    {line}" for statement in body for line in self._lines(statement, assigned))

    def _lines(self, statement: Statement, assigned: frozenset[str]) -> Iterator[str]:
        if isinstance(statement, Stage) and _widens(statement):
            i = Var("element")
            statement = loop(i, statement.count, assign(statement.to[i], statement.source[i]))
        if isinstance(statement, Comment):
            yield f"/* {statement.text} */"
        elif not isinstance(statement, Scope):
            yield f"{self._simple(statement, assigned)};"
        else:
            yield f"{self._head(statement)}{{"
            yield from self._indented(statement.body, assigned)
            if isinstance(statement, If) and statement.otherwise:
                yield from ("} else {", *self._indented(statement.otherwise, assigned))
            yield "}"

    def _simple(self, statement: Statement, assigned: frozenset[str]) -> str:
        text, rename = self._text, self.rename
        match statement:
            case Let(Var(name, type), value):
                qualifier = "" if type.element or name in assigned else "const "
                return f"{qualifier}{rename(type.declare(''))}{name} = {text(value)}"
            case Assign():
                return assignment_text(statement, rename)
            case Evaluate(effect):
                return text(effect)
            case Barrier(flags, core):
                return f"{rename('tinycc_barrier')}({text(flags)}, {text(core)})"
            case Call(callee, arguments):
                return f"{self.symbol(callee)}({', '.join(map(text, arguments))})"
        assert isinstance(statement, Stage), statement
        to, source, size = text(statement.to), statement.source, text(statement.count * _itemsize(statement.to))
        if isinstance(source, Const):
            return f"{rename('tinycc_fill')}({to}, {_pattern(statement.to, source)} /* {source.value} */, {size})"
        return f"{rename('tinycc_move')}({to}, {text(source)}, {size})"

    def _head(self, statement: Scope) -> str:
        text = self._text
        match statement:
            case For(_, Var(name) as variable, start, stop, step):
                advance = f"{name}++" if step == 1 else f"{name} += {step}"
                return f"for (int {name} = {text(start)}; {text(variable < stop)}; {advance}) "
            case Walk(_, trips, steps):
                (leader, step), end = steps[0], f"{steps[0][0].name}_end"
                declared = f"{self.rename(leader.type.pointee.pointer().name)}{end} = {text(leader + trips * step)}"
                advances = ", ".join(assignment_text(Assign(x, Const(each), op.ADD)) for x, each in steps)
                return f"for ({declared}; {leader.name} != {end}; {advances}) "
            case If(_, condition):
                return f"if ({text(condition)}) "
        return ""


def _itemsize(pointer: Expr) -> int:
    return pointer.type.pointee.itemsize


def _widens(stage: Stage) -> bool:
    return stage.source.type.element not in (None, VOID) and _itemsize(stage.source) < _itemsize(stage.to)


def _pattern(to: Expr, value: Const) -> str:
    """A word full of the value."""
    element = np.float32(value.value) if to.type.pointee == FLOAT else np.int64(value.value)
    piece = element.tobytes()[: _itemsize(to)]
    words = np.frombuffer(piece * 8, "<u4")
    assert (words == words[0]).all(), "a 64-bit padding must have equal halves"
    return f"0x{words[0]:08x}u"
