"""The C around a kernel's assembly."""

import re
from collections.abc import Iterable

from tinycc.compiler.types import Array
from tinycc.kernel.contract import Code
from tinycc.targets.xtensa.assembler import Function

_IDLE_TERM = re.compile(r" \* 1\b| [-+] 0\b(?! [*/%])")


def code(body: str, functions: Iterable[Function], **constants: Array) -> Code:
    """Terms that a layer's shape makes idle, such as `* 1`, are left out for the reader's sake."""
    headers = ("tinycc_fixed_point.h",) if re.search(r"tinycc_(min|max|clamp|opaque)\(", body) else ()
    return Code(_IDLE_TERM.sub("", body), constants, tuple(function.routine for function in functions), headers)
