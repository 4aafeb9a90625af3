"""Kernels that are still `Code` text, dressed as kernel IR. It goes when the last of them is ported."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from tinycc.compiler.graph import Node
from tinycc.kernel import band
from tinycc.kernel.contract import Code, Kernel, Routine
from tinycc.kernel.expressions import Apply, Buffer, Space, Var
from tinycc.kernel.operators import Operator
from tinycc.kernel.statements import Evaluate, Function
from tinycc.kernel.types import VOID


@dataclass(frozen=True, eq=False)
class TextFunction(Function):
    nbytes: int = 0
    routines: tuple["TextRoutine", ...] = ()

    @cached_property
    def callees(self) -> Any:
        return self.routines


class TextRoutine(TextFunction):
    """Its summary is its source."""


_made: WeakKeyDictionary[Kernel, Function] = WeakKeyDictionary()


def function_of(kernel: Kernel, node: Node) -> Function:
    if not isinstance(code := kernel.generate(), Code):
        return code
    if kernel not in _made:
        _made[kernel] = _dressed(code, kernel, node)
    return _made[kernel]


def _dressed(code: Code, kernel: Kernel, node: Node) -> Function:
    used = set(re.findall(r"(?<![.\w])(?<!->)[A-Za-z_]\w*", re.sub(r"/\*.*?\*/|//[^\n]*", "", code.body, flags=re.S)))
    every: list[Var] = [band.operand(node, number) for number in range(len(node.inputs)) if f"x{number}" in used]
    every += [band.constant(name, data) for name, data in code.constants.items()]
    every += [
        band.result(node),
        band.scratch(0),
        Buffer("sums", VOID.pointer(True), Space.WORKING),
        band.ROW,
        band.ROWS,
    ]
    routines = list(dict.fromkeys(_callees_first(code.routines)))
    per_character = kernel.code_bytes / (len(code.body) + sum(len(x.source) for x in routines) + 1)
    parts = [TextRoutine(x.name, x.source, (_text(x.name),), int(len(x.source) * per_character)) for x in routines]
    parameters = tuple(x for x in every if x.name in used)
    body = [_text("", header) for header in code.headers] + [_text(code.body.strip(), "", parameters)]
    return TextFunction(node.op.mnemonic, kernel.encoding, tuple(body), int(len(code.body) * per_character), (*parts,))


def _text(text: str, header: str = "", parameters: tuple[Var, ...] = ()) -> Evaluate:
    return Evaluate(Apply(Operator(text.replace("{", "{{").replace("}", "}}"), 0, header), parameters, VOID))


def _callees_first(routines: tuple[Routine, ...]) -> Iterator[Routine]:
    for routine in routines:
        yield from (*_callees_first(routine.calls), routine)
