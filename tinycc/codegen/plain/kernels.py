"""What all plain kernels share: their tables, their pointers, and the step from statements to a `Kernel`."""

from typing import Any

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.types import Array
from tinycc.kernel.analysis import Prices
from tinycc.kernel.band import constant
from tinycc.kernel.build import Body, assign, block, function, let, pin
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Operand, Space, Var, apply, lift
from tinycc.kernel.operators import FIXED_POINT_HEADER, Operator
from tinycc.kernel.statements import Function, Statement, free_variables
from tinycc.kernel.types import WORD

_ALONE = Operator("TINYCC_ALONE({type}, {0})", 0, FIXED_POINT_HEADER)


def plain_function(name: str, summary: str, *body: Body) -> Function:
    """With each tensor's pointer kept in a register of its own."""
    statements = block(*body)
    tensors = [x for x in free_variables(statements).values() if isinstance(x, Buffer) and x.space == Space.TENSOR]
    return function(name, summary, pin(*sorted(tensors, key=lambda x: x.name)), statements)


def plain_kernel(node: Node, encoding: str, name: str, summary: str, *body: Body, **others: Any) -> Kernel:
    """Its cost and its sizes follow from its statements."""
    return Kernel.of(plain_function(name, summary, *body), node, Prices(), encoding, **others)


def pinned(pointer: Var, address: Expr) -> Body:
    """Declares a pointer that stays in a register, from which its neighbours are reached."""
    return let(pointer, address), pin(pointer)


def store(element: Expr, value: Operand) -> Statement:
    """Assigns to an element, in a way that no compiler joins with its neighbours into an unaligned store."""
    target = apply(_ALONE, element, type=element.type) if element.type.itemsize < WORD.itemsize else element
    return assign(target, lift(value).cast(element.type))


def table(name: str, numbers: Array) -> Buffer:
    """A constant of float32, or of the smallest integers that hold the numbers."""
    if numbers.dtype.kind == "f":
        return constant(name, numbers.astype(np.float32))
    low, high = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    kinds = (np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64)
    narrowest = next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    return constant(name, numbers.astype(narrowest))
