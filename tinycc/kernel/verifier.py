"""Checks a kernel before it becomes C: names, types, what it writes, and the alignment that its routines need."""

import math
from collections.abc import Mapping

from tinycc.kernel import operators as op
from tinycc.kernel.expressions import Apply, Buffer, Const, Expr, Sum, Var
from tinycc.kernel.printer import expression_text
from tinycc.kernel.statements import (
    Assign,
    Block,
    Call,
    For,
    Function,
    Let,
    Stage,
    Statement,
    Walk,
    everything,
    variables,
)
from tinycc.kernel.types import VOID, Type


class KernelError(Exception):
    """A fault in tinycc's own kernel, never in the user's model."""


def verify(function: Function, allowed: frozenset[str] | None = None) -> None:
    """Raises `KernelError`. A parameter that is not a buffer must be among those `allowed`, if they are given."""
    for each in (*(x for x in function.callees if isinstance(x, Function)), function):
        try:
            _Verifier(each).block(each.body, {x.name: x for x in each.parameters}, {})
        except KernelError as error:
            raise KernelError(f"in {each.name}: {error}") from None
    for x in function.parameters:
        if not isinstance(x, Buffer) and allowed is not None and x.name not in allowed:
            raise KernelError(f"in {function.name}: {x.name} is not declared")


class _Verifier:
    """`multiples` holds, for each variable, a number that divides it; for a pointer, that divides its address."""

    def __init__(self, function: Function) -> None:
        self._changes: dict[str, list[tuple[Expr, bool]]] = {}
        for statement in everything(function.body):
            match statement:
                case Assign(Var(name), value, operator):
                    self._changes.setdefault(name, []).append((value, operator in (op.ADD, op.SUBTRACT)))
                case Walk(steps=steps):
                    for pointer, step in steps:
                        self._changes.setdefault(pointer.name, []).append((Const(step), True))

    def block(self, body: Block, outer: Mapping[str, Var], outer_multiples: Mapping[str, int]) -> None:
        visible, multiples = dict(outer), dict(outer_multiples)
        for statement in body:
            for name, used in variables(*statement.expressions).items():
                if used.type != visible[name].type:
                    raise KernelError(f"{name} is declared {visible[name].type.name} and used as {used.type.name}")
            self._check(statement, multiples)
            inner, inner_multiples = visible, multiples
            if isinstance(statement, For):
                inner, inner_multiples = dict(visible), dict(multiples)
            if isinstance(statement, Let | For):
                if (name := statement.variable.name) in visible:
                    raise KernelError(f"{name} is declared twice, or used outside its block")
                inner[name], inner_multiples[name] = statement.variable, self._first_multiple(statement, multiples)
            for each in statement.bodies:
                self.block(each, inner, inner_multiples)

    def _check(self, statement: Statement, multiples: Mapping[str, int]) -> None:
        match statement:
            case Let(variable, value):
                _check_fits(value, variable.type)
            case Assign(Apply(op.ELEMENT, (pointer, _))) | Stage(pointer) if not pointer.type.is_writable:
                raise KernelError(f"{expression_text(pointer)} is read-only")
            case Assign(target, value, None):
                _check_fits(value, target.type)
            case Call(callee, arguments):
                if len(arguments) != len(callee.parameters):
                    raise KernelError(f"{callee.name} takes {len(callee.parameters)} arguments, not {len(arguments)}")
                for argument, parameter in zip(arguments, callee.parameters, strict=True):
                    _check_fits(argument, parameter.type)
                    if isinstance(parameter, Buffer) and self._multiple(argument, multiples) % parameter.alignment:
                        raise KernelError(
                            f"{expression_text(argument)} may lack the alignment of {parameter.alignment} "
                            f"that {callee.name} needs"
                        )

    def _first_multiple(self, declaration: Let | For, multiples: Mapping[str, int]) -> int:
        if isinstance(declaration, For):
            return math.gcd(self._multiple(declaration.start, multiples), declaration.step)
        return self._multiple(declaration.value, multiples)

    def _multiple(self, expr: Expr, multiples: Mapping[str, int]) -> int:
        """It is 0 for the number 0, which everything divides."""
        unit = expr.type.element.itemsize if expr.type.element else 1
        match expr:
            case Const(int(value)):
                return abs(value)
            case Var(name):
                known = multiples.get(name, expr.alignment if isinstance(expr, Buffer) else unit)
                changes = self._changes.pop(name, [])  # Set aside meanwhile, since a change may name the variable.
                later = [self._multiple(x, multiples) * (unit if is_step else 1) for x, is_step in changes]
                self._changes[name] = changes
                return math.gcd(known, *later)
            case Sum(terms, constant):
                return math.gcd(constant, *(self._multiple(term, multiples) * factor for term, factor in terms))
            case Apply(op.OFFSET, (pointer, index)):
                return math.gcd(self._multiple(pointer, multiples), self._multiple(index, multiples) * unit)
            case Apply(op.MULTIPLY, (a, b)):
                return self._multiple(a, multiples) * self._multiple(b, multiples)
            case Apply(op.CAST | op.SPAN | op.OPAQUE, (first, *_)):
                return self._multiple(first, multiples)
            case Apply(op.SELECT, (_, *choices)) | Apply(op.MINIMUM | op.MAXIMUM | op.CLAMP, (*choices,)):
                return math.gcd(*(self._multiple(x, multiples) for x in choices))
        return unit


def _check_fits(value: Expr, type: Type) -> None:
    """Numbers convert freely. Pointers convert only as C++ lets them."""
    given = value.type
    if given.element and type.element:
        fits = type.element in (given.element, VOID) and (given.is_writable or not type.is_writable)
    else:
        fits = given.element == type.element
    if not fits:
        raise KernelError(f"{expression_text(value)} is {given.name}, where {type.name} is needed")
