"""The kernel IR as text, for --dump-ir and for tests. Its expressions are written as in C."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tinycc.kernel import operators as op
from tinycc.kernel.expressions import Apply, Buffer, Const, Expr, Sum, Var, number
from tinycc.kernel.operators import Binding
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
)
from tinycc.kernel.types import FLOAT, INT64, UINT32, UINT64, WORD

Rename = Callable[[str], str]
"""Puts the model's prefix on the names of runtime_c."""

_LEAST_INTEGERS = {-(1 << 31): "INT32_MIN", -(1 << 63): "INT64_MIN"}
_SUFFIXES = {UINT32: "u", WORD: "u", INT64: "ll", UINT64: "ull"}


def to_text(function: Function | Assembly) -> str:
    is_assembly = isinstance(function, Assembly)
    lines = [f"{'assembly' if is_assembly else 'kernel'} {function.name}"]
    lines += (f"  takes {_described(x)}" for x in function.parameters)
    if isinstance(function, Assembly):
        lines += (f"  {x}" if x.endswith(":") else f"    {x}" for x in function.lines(function.name))
    else:
        lines += _indented(function.body)
    return "\n".join(lines) + "\n"


def expression_text(expr: Expr, rename: Rename = str, needs: Binding = Binding.LOOSE) -> str:
    text, binds = _written(expr, rename)
    return text if binds >= needs else f"({text})"


def assignment_text(statement: Assign, rename: Rename = str) -> str:
    symbol, value = statement.operator.template.format("", "").strip() if statement.operator else "", statement.value
    if statement.operator is op.ADD and (number(value) or 0) < 0:
        symbol, value = "-", -value
    return f"{expression_text(statement.target, rename)} {symbol}= {expression_text(value, rename)}"


def _written(expr: Expr, rename: Rename) -> tuple[str, Binding]:
    match expr:
        case Var(name):
            return name, Binding.PRIMARY
        case Const():
            text = _literal(expr)
            return text, Binding.PREFIX if text.startswith("-") else Binding.PRIMARY
        case Sum(terms, constant):
            signed = [(factor, _term(term, abs(factor), rename)) for term, factor in terms]
            if constant:
                signed.insert(0 if signed[0][0] < 0 < constant else len(signed), (constant, str(abs(constant))))
            (sign, first), *others = signed
            rest = "".join(f" {'-' if each < 0 else '+'} {text}" for each, text in others)
            return f"{'-' if sign < 0 else ''}{first}{rest}", Binding.SUM if others or sign < 0 else Binding.PRODUCT
        case Apply(op.OFFSET, (pointer, Const(value))) if value < 0:
            return f"{expression_text(pointer, rename, Binding.SUM)} - {-value}", Binding.SUM
    assert isinstance(expr, Apply)
    needs = (*expr.operator.needs, *[Binding.LOOSE] * len(expr.operands))
    operands = (expression_text(x, rename, need) for x, need in zip(expr.operands, needs, strict=False))
    return rename(expr.operator.template).format(*operands, type=rename(expr.type.name)), expr.operator.binds


def _term(term: Expr, factor: int, rename: Rename) -> str:
    text = expression_text(term, rename, Binding.PRODUCT)
    return text if factor == 1 else f"{text} * {factor}"


def _literal(constant: Const) -> str:
    if constant.type != FLOAT:
        return _LEAST_INTEGERS.get(int(constant.value), f"{constant.value}{_SUFFIXES.get(constant.type, '')}")
    assert math.isfinite(constant.value), "infinities and NaNs have no literal: call runtime_c"
    return f"{np.float32(constant.value)!s}f"


def _described(variable: Var) -> str:
    if not isinstance(variable, Buffer):
        return f"{variable.name}: {variable.type.name}"
    size = f", {variable.nbytes} bytes" if variable.nbytes else ""
    return f"{variable.name}: {variable.type.name} in {variable.space}, aligned to {variable.alignment}{size}"


def _indented(body: Block) -> Iterator[str]:
    return (f"  {line}" for statement in body for line in _lines(statement))


def _lines(statement: Statement) -> Iterator[str]:
    text = expression_text
    match statement:
        case Comment(remark):
            yield f"# {remark}"
        case Let(variable, value):
            yield f"let {_described(variable)} = {text(value)}"
        case Assign():
            yield assignment_text(statement)
        case Evaluate(effect):
            yield text(effect)
        case Stage(to, source, count):
            yield f"stage {text(count)} at {text(to)} {'from' if source.type.element else 'with'} {text(source)}"
        case Barrier(flags, core):
            yield f"barrier {text(flags)}, {text(core)}"
        case Call(callee, arguments):
            yield f"call {callee.name}({', '.join(map(_argument, arguments))})"
        case For(_, variable, start, stop, step):
            yield f"for {variable.name} from {text(start)} to {text(stop)}{'' if step == 1 else f' by {step}'}:"
        case Walk(_, trips, steps):
            yield f"walk {text(trips)} times, moving {', '.join(f'{x.name} by {step}' for x, step in steps)}:"
        case If(_, condition):
            yield f"if {text(condition)}:"
        case Scope():
            yield "scope:"
    if isinstance(statement, Scope):
        yield from _indented(statement.body)
    if isinstance(statement, If) and statement.otherwise:
        yield from ("else:", *_indented(statement.otherwise))


def _argument(expr: Expr) -> str:
    if isinstance(expr, Apply) and expr.operator is op.SPAN:
        return f"{expression_text(expr)} [{expression_text(expr.operands[1])} bytes]"
    return expression_text(expr)
