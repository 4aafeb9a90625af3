"""Builds statements. A body is any mix of statements, nested iterables of them, and None for nothing."""

from collections.abc import Iterable, Mapping

from tinycc.kernel import operators as op
from tinycc.kernel.expressions import Expr, Operand, Var, apply, lift, number
from tinycc.kernel.statements import (
    Assembly,
    Assign,
    Block,
    Call,
    Evaluate,
    For,
    Function,
    If,
    Let,
    Scope,
    Stage,
    Statement,
    Walk,
)
from tinycc.kernel.types import VOID, Type

Body = Statement | Iterable["Body"] | None


def block(*body: Body) -> Block:
    flat: list[Statement] = []
    for part in body:
        if isinstance(part, Statement):
            flat.append(part)
        elif part is not None:
            flat += block(*part)
    return tuple(flat)


def function(name: str, summary: str, *body: Body) -> Function:
    return Function(name, summary, block(*body))


def declared(parameters: str) -> tuple[Var, ...]:
    """From a C prototype's list, such as "const int8_t *x, int count"."""
    pairs = (text.replace("*", "* ").rsplit(None, 1) for text in parameters.split(","))
    return tuple(Var(name, Type.named(type.strip())) for type, name in pairs)


def let(variable: Var, value: Operand) -> Statement:
    return Let(variable, lift(value))


def assign(target: Expr, value: Operand) -> Statement:
    return Assign(target, lift(value))


def add_to(target: Expr, value: Operand) -> Body:
    return None if number(value) == 0 else Assign(target, lift(value), op.ADD)


def pin(*pointers: Var) -> Body:
    """Has each kept in a register, from which its neighbours are reached."""
    return [Evaluate(apply(op.PIN, pointer, type=VOID)) for pointer in pointers]


def scope(*body: Body) -> Statement:
    return Scope(block(*body))


def loop(
    variable: Var, stop: Operand, *body: Body, start: Operand = 0, step: int = 1, typical_trips: float = 1
) -> Statement:
    return For(block(*body), variable, lift(start), lift(stop), step, typical_trips)


def walk(trips: Operand, steps: Mapping[Var, int], *body: Body, typical_trips: float = 1) -> Statement:
    """The first of `steps` is a pointer that moves, and ends the loop."""
    moving = tuple((variable, step) for variable, step in steps.items() if step)
    return Walk(block(*body), lift(trips), moving, typical_trips)


def when(condition: Operand, *body: Body, otherwise: Body = None, likelihood: float = 0.5) -> Statement:
    return If(block(*body), lift(condition), block(otherwise), likelihood)


def stage(to: Expr, source: Operand, count: Operand) -> Body:
    """Copies, widens or pads: see `Stage`."""
    return None if number(count) == 0 else Stage(to, lift(source), lift(count))


def call(callee: Function | Assembly, *arguments: Operand, **named: Operand) -> Statement:
    """A parameter that is not given takes the caller's variable of the same name."""
    rest = callee.parameters[len(arguments) :]
    return Call(callee, (*map(lift, arguments), *(lift(named.get(x.name, x)) for x in rest)))
