"""Folds a function's known numbers into it: no loop that runs once, no settled condition, no unused variable."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from tinycc.kernel import operators as op
from tinycc.kernel.build import add_to, block
from tinycc.kernel.expressions import Const, Expr, Operand, lift, negation, number, substituted
from tinycc.kernel.statements import (
    Assign,
    Block,
    Call,
    Comment,
    For,
    Function,
    If,
    Let,
    Scope,
    Stage,
    Statement,
    Walk,
    free_variables,
)
from tinycc.kernel.types import INDEX


def simplified(function: Function, known: Mapping[str, Operand] | None = None) -> Function:
    """`known` fixes some of its parameters, which it then no longer has."""
    values = {name: lift(value) for name, value in (known or {}).items()}
    return replace(function, body=_Folder(function.assigned).block(function.body, values))


class _Folder:
    def __init__(self, assigned: frozenset[str]) -> None:
        self._assigned = assigned

    def block(self, body: Block, outer: Mapping[str, Expr]) -> Block:
        values, folded = dict(outer), list[Statement]()
        for statement in (_with_values(x, values) for x in body):
            match statement:
                case Let(variable, Const() as value) if variable.type == INDEX and variable.name not in self._assigned:
                    values[variable.name] = value.cast(INDEX)
                case _:
                    folded += self._statement(statement, values)
        folded = _without_unused(folded)
        if folded and type(last := folded[-1]) is Scope:  # Nothing comes after it that its names could clash with.
            return (*folded[:-1], *last.body)
        return tuple(folded)

    def _statement(self, statement: Statement, values: Mapping[str, Expr]) -> Iterator[Statement]:
        match statement:
            case For(body, variable, start, stop, step) if (span := number(stop - start)) is not None and span <= step:
                if span > 0:
                    yield from self._scope((Let(variable, start), *body), values)
            case Walk(body, trips, steps) if number(trips) in (0, 1):
                if number(trips):
                    yield from self._scope(block(body, (add_to(*step) for step in steps)), values)
            case If(body, condition, otherwise) if (truth := number(condition)) is not None:
                yield from self._scope(body if truth else otherwise, values)
            case If(body, condition, otherwise, likelihood):
                body, otherwise = self.block(body, values), self.block(otherwise, values)
                if body or otherwise:
                    yield If(body, condition, otherwise, likelihood) if body else If(otherwise, negation(condition))
            case For(body) | Walk(body):
                if (body := self.block(body, values)) or isinstance(statement, Walk):
                    yield replace(statement, body=body)
            case Scope(body):
                yield from self._scope(body, values)
            case Stage(count=Const(0)) | Assign(value=Const(int(0)), operator=op.ADD):
                pass
            case _:
                yield statement

    def _scope(self, body: Block, values: Mapping[str, Expr]) -> Block:
        """It needs braces only if it declares something."""
        body = self.block(body, values)
        return (Scope(body),) if any(isinstance(x, Let) for x in body) else body


def _with_values(statement: Statement, values: Mapping[str, Expr]) -> Statement:
    if values.keys().isdisjoint(statement.free_variables):
        return statement
    if isinstance(statement, Call):
        return Call(statement.callee, tuple(substituted(x, values) for x in statement.arguments))
    own = {field.name: getattr(statement, field.name) for field in fields(statement) if field.name != "variable"}
    changes: dict[str, Any] = {name: substituted(x, values) for name, x in own.items() if isinstance(x, Expr)}
    return replace(statement, **changes)


def _without_unused(body: list[Statement]) -> list[Statement]:
    kept: list[Statement] = []
    used: set[str] = set()
    for statement in reversed(body):
        if not isinstance(statement, Let) or statement.variable.name in used:
            kept.append(statement)
            used |= free_variables((statement,)).keys()
    return [] if all(isinstance(x, Comment) for x in kept) else kept[::-1]
