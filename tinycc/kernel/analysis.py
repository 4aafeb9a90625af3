"""What a call of a kernel costs, found by following its IR: operations of C, cycles of assembly, and memory traffic."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeGuard
from weakref import WeakKeyDictionary

from tinycc.kernel import operators as op
from tinycc.kernel.expressions import Apply, Buffer, Const, Expr, Space, Sum, Var, wrapped
from tinycc.kernel.statements import (
    Assembly,
    Assign,
    Block,
    Call,
    For,
    Function,
    If,
    Let,
    Scope,
    Stage,
    Statement,
    Walk,
    everything,
    variables,
)

LOOP_OPERATIONS, CALL_OPERATIONS, STAGE_OPERATIONS = 2, 3, 14
"""Of one trip, of a call apart from its arguments, and of starting a copy."""
FUNCTION_OPERATIONS = 10
"""Of entering and leaving."""
OPERATION_BYTES = 4

Value = int | Buffer | None
"""A number, the buffer that a pointer lies in, or None for what only the data decides."""


class Prices(NamedTuple):
    """In a chip's cycles."""

    operation: float = 1.0
    staged_byte: float = 0.4


@dataclass
class Work:
    operations: float = 0
    staged_bytes: float = 0
    assembly_cycles: float = 0
    traffic: Counter[str] = field(default_factory=Counter)
    """The bytes that are read or written in each buffer."""

    def add(self, other: "Work", times: float) -> None:
        self.operations += times * other.operations
        self.staged_bytes += times * other.staged_bytes
        self.assembly_cycles += times * other.assembly_cycles
        for name, nbytes in other.traffic.items():
            self.traffic[name] += round(times * nbytes)

    def cycles(self, prices: Prices) -> float:
        return self.operations * prices.operation + self.staged_bytes * prices.staged_byte + self.assembly_cycles


def work_of(function: Function, arguments: Mapping[str, int]) -> Work:
    """Of one call. A loop whose trips differ is followed on its first, its middle and its last."""
    work = Work()
    _Follower(function, work).call(dict(arguments), 1)
    return work


@lru_cache(maxsize=4096)
def _work_of_part(function: Function, arguments: tuple[tuple[str, Value], ...]) -> Work:
    """A layer's kernels share parts, and call them with the same arguments again and again."""
    work = Work()
    _Follower(function, work).call(dict(arguments), 1)
    return work


def flash_traffic(function: Function, work: Work) -> float:
    """The bytes of constants that a call reads. Assembly that is given no `span` is taken to read a constant once."""
    return sum(work.traffic[x.name] or x.nbytes for x in function.buffers if x.space == Space.FLASH)


def code_bytes(routine: Function | Assembly) -> int:
    """Of the routine without its callees: exact for assembly, and an estimate for C."""
    if isinstance(routine, Assembly):
        return routine.code_bytes
    statements = list(everything(routine.body))
    applied = (x.operator for statement in statements for x in statement.parts if isinstance(x, Apply))
    repeated = sum(operator.cost - operator.size for operator in applied if operator.size is not None)
    return int(OPERATION_BYTES * (FUNCTION_OPERATIONS + sum(map(_operations, statements)) - repeated))


def _operations(statement: Statement) -> float:
    """Of the statement itself. Constant offsets are free, since they ride on loads and stores."""
    count = 0.0
    for part in statement.parts:
        if isinstance(part, Apply):
            count += part.operator.cost
        elif isinstance(part, Sum):
            count += len(part.terms)
    match statement:
        case Call(_, arguments):
            return count + CALL_OPERATIONS + len(arguments)
        case Stage():
            return count + STAGE_OPERATIONS
        case Assign(_, _, operator):
            return count + (operator.cost if operator else 0)
    return count + isinstance(statement, For | Walk | If)


class _CostedCall(NamedTuple):
    callee: Function | Assembly
    deciding: list[tuple[str, Expr]]
    """By parameter: the numbers that its cost can depend on, and the pointers whose traffic a function can add to."""
    spans: list[Apply]


class _Summary(NamedTuple):
    """Of a block, worked out once: what each pass through it costs, and the statements that need following."""

    operations: float
    accesses: list[tuple[Expr, int]]
    followed: list[tuple[Statement | _CostedCall, "list[_Summary]"]]
    deciding: set[str]
    """The variables from outside that its cost depends on."""


_summaries: WeakKeyDictionary[Function, _Summary] = WeakKeyDictionary()


def _summary(body: Block) -> _Summary:
    operations, accesses, deciding = 0.0, [], set[str]()
    followed: list[tuple[Statement | _CostedCall, list[_Summary]]] = []
    for statement in reversed(body):
        operations += _operations(statement)
        inside = (x for x in statement.parts if isinstance(x, Apply))
        accesses += [(x.operands[0], x.type.itemsize) for x in inside if x.operator is op.ELEMENT]
        inner = list(map(_summary, statement.bodies))
        deciding.update(*(x.deciding for x in inner))
        step: Statement | _CostedCall = statement
        match statement:
            case Let(variable, value) if variable.name in deciding or variable.type.element:
                deciders = [] if variable.type.element else [value]
            case Call(callee, arguments):
                step = call = _costed_call(callee, arguments)
                deciders = list(map(_counted, [*(x for _, x in call.deciding), *call.spans]))
            case Scope() | Stage():
                deciders = [_counted(x) for x in statement.expressions]
            case _:
                continue
        deciding |= variables(*deciders).keys()
        followed.append((step, inner))
    return _Summary(operations, accesses, followed[::-1], deciding)


def _function_summary(function: Function) -> _Summary:
    if function not in _summaries:
        _summaries[function] = _summary(function.body)
    return _summaries[function]


def _costed_call(callee: Function | Assembly, arguments: tuple[Expr, ...]) -> _CostedCall:
    pairs = [(x.name, argument) for x, argument in zip(callee.parameters, arguments, strict=True)]
    if isinstance(callee, Function):
        deciding = _function_summary(callee).deciding
        return _CostedCall(callee, [(name, x) for name, x in pairs if x.type.element or name in deciding], [])
    counts = {name for name, x in pairs if not x.type.element} if callee.counts is None else callee.counts
    return _CostedCall(callee, [(name, x) for name, x in pairs if name in counts], list(filter(_is_span, arguments)))


def _is_span(expr: Expr) -> TypeGuard[Apply]:
    return isinstance(expr, Apply) and expr.operator is op.SPAN


def _counted(expr: Expr) -> Expr:
    """The number in an argument that a cost can depend on."""
    if _is_span(expr):
        return expr.operands[1]
    return Const(0) if expr.type.element else expr


class _Follower:
    def __init__(self, function: Function, work: Work) -> None:
        self._function, self._work = function, work

    def call(self, values: dict[str, Value], times: float) -> None:
        self._work.operations += times * FUNCTION_OPERATIONS
        self._block(_function_summary(self._function), values, times)

    def _block(self, summary: _Summary, values: dict[str, Value], times: float) -> None:
        self._work.operations += times * summary.operations
        for statement, inner in summary.followed:
            if isinstance(statement, _CostedCall):
                self._call(statement, values, times)
            else:
                self._statement(statement, inner, values, times)
        for pointer, size in summary.accesses:
            self._touch(pointer, values, times * size)

    def _statement(self, statement: Statement, inner: list[_Summary], values: dict[str, Value], times: float) -> None:
        match statement:
            case Let(variable, value):
                changes = variable.name in self._function.assigned and not variable.type.element
                values[variable.name] = None if changes else _value(value, values)
            case For():
                self._for(statement, inner[0], values, times)
            case Walk(_, count, steps, typical):
                trips = known if isinstance(known := _value(count, values), int) else typical
                self._work.operations += times * trips * (LOOP_OPERATIONS + len(steps) - 1)
                self._block(inner[0], values, times * trips)
            case If(_, condition, _, likelihood):
                share = bool(truth) if isinstance(truth := _value(condition, values), int) else likelihood
                for branch, each in zip(inner, (share, 1 - share), strict=True):
                    if each:
                        self._block(branch, values, times * each)
            case Scope():
                self._block(inner[0], values, times)
            case Stage(to, source, count):
                elements = known if isinstance(known := _value(count, values), int) else 1
                self._work.staged_bytes += times * elements * to.type.pointee.itemsize
                for pointer in (x for x in (to, source) if x.type.element):
                    self._touch(pointer, values, times * elements * pointer.type.pointee.itemsize)

    def _for(self, loop: For, body: _Summary, values: dict[str, Value], times: float) -> None:
        start, stop, name = _value(loop.start, values), _value(loop.stop, values), loop.variable.name
        samples: list[tuple[Value, float]] = [(None, loop.typical_trips)]
        if isinstance(start, int) and isinstance(stop, int):
            trips = range(start, stop, loop.step)
            if name not in body.deciding:
                samples = [(start, len(trips))] if trips else []
            elif len(trips) <= 3:
                samples = [(trip, 1) for trip in trips]
            else:
                samples = [(trips[0], 1), (trips[len(trips) // 2], len(trips) - 2), (trips[-1], 1)]
        for values[name], count in samples:
            self._work.operations += times * count * LOOP_OPERATIONS
            self._block(body, values, times * count)

    def _call(self, call: _CostedCall, values: dict[str, Value], times: float) -> None:
        callee, deciding, spans = call
        given = {name: _value(argument, values) for name, argument in deciding}
        if isinstance(callee, Function):
            self._work.add(_work_of_part(callee, tuple(given.items())), times)
            return
        self._work.assembly_cycles += times * callee.cycles({n: x for n, x in given.items() if isinstance(x, int)})
        for span in spans:
            if isinstance(size := _value(span.operands[1], values), int):
                self._touch(span, values, times * size)

    def _touch(self, pointer: Expr, values: Mapping[str, Value], nbytes: float) -> None:
        if isinstance(buffer := _value(pointer, values), Buffer):
            self._work.traffic[buffer.name] += round(nbytes)


def _value(expr: Expr, values: Mapping[str, Value]) -> Value:
    if isinstance(expr, Var):
        return values.get(expr.name, expr if isinstance(expr, Buffer) else None)
    if isinstance(expr, Const):
        return expr.value if isinstance(expr.value, int) else None
    if isinstance(expr, Sum):
        total = expr.constant
        for term, factor in expr.terms:
            if not isinstance(number := _value(term, values), int):
                return None
            total += number * factor
        return total
    assert isinstance(expr, Apply)
    if expr.type.element:
        for pointer in expr.operands:
            if pointer.type.element and expr.operator is not op.ELEMENT:
                return _value(pointer, values)
        return None
    operands = [_value(x, values) for x in expr.operands]
    if expr.operator.evaluate and None not in operands:
        return wrapped(int(expr.operator.evaluate(*operands)), expr.type)
    return None
