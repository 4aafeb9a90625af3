"""Expressions of the kernel IR, built with Python's operators and meaning what they do in C.

Indices are kept as sums of terms and fold as they are built, so `row * 1 + 0` is just `row`. `==` compares two trees;
`equals` makes a condition. `//` and `%` round towards zero.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce

from tinycc.compiler.types import Array
from tinycc.kernel import operators as op
from tinycc.kernel.operators import Operator
from tinycc.kernel.types import FLOAT, INDEX, Type, promoted


class Expr:
    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    type: Type

    def __add__(self, other: "Operand") -> "Expr":
        return _add(self, lift(other), 1)

    def __radd__(self, other: "Operand") -> "Expr":
        return _add(lift(other), self, 1)

    def __sub__(self, other: "Operand") -> "Expr":
        return _add(self, lift(other), -1)

    def __rsub__(self, other: "Operand") -> "Expr":
        return _add(lift(other), self, -1)

    def __mul__(self, other: "Operand") -> "Expr":
        return _multiply(self, lift(other))

    __rmul__ = __mul__

    def __neg__(self) -> "Expr":
        return self * -1 if self.type == INDEX else apply(op.NEGATE, self)

    def __floordiv__(self, other: "Operand") -> "Expr":
        return self if other == 1 else apply(op.DIVIDE, self, other)

    def __mod__(self, other: "Operand") -> "Expr":
        return Const(0) if other == 1 else apply(op.REMAINDER, self, other)

    def __lshift__(self, other: "Operand") -> "Expr":
        return self if other == 0 else apply(op.SHIFT_LEFT, self, other, type=promoted(self.type))

    def __rshift__(self, other: "Operand") -> "Expr":
        return self if other == 0 else apply(op.SHIFT_RIGHT, self, other, type=promoted(self.type))

    def __and__(self, other: "Operand") -> "Expr":
        return apply(op.BIT_AND, self, other)

    def __or__(self, other: "Operand") -> "Expr":
        return apply(op.BIT_OR, self, other)

    def __xor__(self, other: "Operand") -> "Expr":
        return apply(op.BIT_XOR, self, other)

    def __lt__(self, other: "Operand") -> "Expr":
        return apply(op.LESS, self, other, type=INDEX)

    def __le__(self, other: "Operand") -> "Expr":
        return apply(op.AT_MOST, self, other, type=INDEX)

    def __gt__(self, other: "Operand") -> "Expr":
        return apply(op.GREATER, self, other, type=INDEX)

    def __ge__(self, other: "Operand") -> "Expr":
        return apply(op.AT_LEAST, self, other, type=INDEX)

    def equals(self, other: "Operand") -> "Expr":
        return apply(op.EQUAL, self, other, type=INDEX)

    def differs(self, other: "Operand") -> "Expr":
        return apply(op.UNEQUAL, self, other, type=INDEX)

    def __getitem__(self, index: "Operand") -> "Expr":
        """An element behind a pointer, to read or to assign."""
        match self + index:
            case Apply(op.OFFSET, operands):
                return Apply(op.ELEMENT, operands, self.type.pointee)
            case pointer:
                return Apply(op.ELEMENT, (pointer, Const(0)), self.type.pointee)

    def cast(self, type: Type) -> "Expr":
        return self if type == self.type else apply(op.CAST, self, type=type)

    def viewed_as(self, element: Type) -> "Expr":
        """The same address, as a pointer to other elements."""
        return self.cast(element.pointer(self.type.is_writable))

    def span(self, nbytes: "Operand") -> "Expr":
        """As an assembly routine's argument: the routine reads that many bytes from here. It counts as traffic."""
        return Apply(op.SPAN, (self, lift(nbytes)), self.type)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until the kernel runs")

    def __iter__(self) -> Iterator["Expr"]:
        raise TypeError("an expression is not a sequence")


Operand = Expr | int | float
Terms = tuple[tuple[Expr, int], ...]


@dataclass(frozen=True, slots=True)
class Const(Expr):
    value: int | float
    type: Type = INDEX


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """Variables are told apart by name, so the pieces of a driver can share them."""

    name: str
    type: Type = INDEX


class Space(StrEnum):
    TENSOR = "tensor"
    """An operand or a result, wherever the memory plan puts it."""
    WORKING = "working"
    """Scratch and accumulators, in the arena."""
    FLASH = "flash"


@dataclass(frozen=True, slots=True)
class Buffer(Var):
    """A pointer to memory that the kernel is given."""

    space: Space = Space.TENSOR
    alignment: int = 4
    nbytes: int = 0
    """Of a tensor's band it is not known, and 0."""
    contents: Callable[[], Array] | None = field(default=None, compare=False)
    """Of a constant. Only chosen kernels pay for packing their weights."""


@dataclass(frozen=True, slots=True)
class Sum(Expr):
    """An affine index: `constant`, plus each term times its factor."""

    terms: Terms
    constant: int
    type: Type = INDEX


@dataclass(frozen=True, slots=True)
class Apply(Expr):
    operator: Operator
    operands: tuple[Expr, ...]
    type: Type


def lift(x: Operand) -> Expr:
    if isinstance(x, Expr):
        return x
    return Const(int(x)) if hasattr(x, "__index__") else Const(float(x), FLOAT)


def number(x: Operand) -> int | None:
    """Its value, if it is a whole number."""
    x = lift(x)
    return x.value if isinstance(x, Const) and isinstance(x.value, int) else None


def wrapped(value: int, type: Type) -> int:
    """As an integer type holds it. An index holds any number, since the C compiler widens a literal that needs it."""
    if type == INDEX:
        return value
    size = 1 << 8 * type.itemsize
    return (value + size // 2) % size - size // 2 if type.name.startswith("int") else value % size


def apply(operator: Operator, *operands: Operand, type: Type | None = None) -> Expr:
    """Any operator, a function of runtime_c included. The type is by default that of arithmetic on the operands."""
    lifted = tuple(map(lift, operands))
    type = type or promoted(*(x.type for x in lifted))
    if operator.evaluate and not (operator.stays or type.element or type == FLOAT):
        numbers = list(map(number, lifted))
        if None not in numbers:
            return Const(wrapped(int(operator.evaluate(*numbers)), type), type)
    return Apply(operator, lifted, type)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply(op.MINIMUM, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply(op.MAXIMUM, a, b)


def clamp(x: Operand, low: Operand, high: Operand) -> Expr:
    return apply(op.CLAMP, x, low, high)


def select(condition: Operand, chosen: Operand, otherwise: Operand) -> Expr:
    a, b = lift(chosen), lift(otherwise)
    if (known := number(condition)) is not None:
        return a if known else b
    return apply(op.SELECT, condition, a, b, type=a.type if a.type.element else promoted(a.type, b.type))


def all_of(*conditions: Operand) -> Expr:
    return _join(op.AND, conditions, deciding=False)


def any_of(*conditions: Operand) -> Expr:
    return _join(op.OR, conditions, deciding=True)


def negation(condition: Operand) -> Expr:
    return apply(op.NOT, condition, type=INDEX)


def explained(value: Operand, meaning: str) -> Expr:
    """A number that a reader could not guess, with a comment beside it."""
    comment = Operator(f"{{0}} /* {meaning} */", 0, evaluate=lambda x: x, binds=op.Binding.PREFIX, stays=True)
    return apply(comment, value, type=lift(value).type)


def parts(*expressions: Expr) -> list[Expr]:
    """The expressions and all those inside them, in reading order."""
    found, pending = [], list(expressions[::-1])
    while pending:
        found.append(expr := pending.pop())
        if isinstance(expr, Apply):
            pending += expr.operands[::-1]
        elif isinstance(expr, Sum):
            pending += [term for term, _ in expr.terms[::-1]]
    return found


def substituted(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """With these in place of the variables of those names, folded again."""
    if isinstance(expr, Var):
        return values.get(expr.name, expr)
    if isinstance(expr, Sum):
        terms = [(substituted(term, values), factor) for term, factor in expr.terms]
        if all(new is old for (new, _), (old, _) in zip(terms, expr.terms, strict=True)):
            return expr
        return sum((term * factor for term, factor in terms), lift(expr.constant))
    if not isinstance(expr, Apply):
        return expr
    operands = [substituted(x, values) for x in expr.operands]
    if all(new is old for new, old in zip(operands, expr.operands, strict=True)):
        return expr
    if expr.operator is op.OFFSET or (expr.operator is op.MULTIPLY and expr.type == INDEX):
        return operands[0] + operands[1] if expr.operator is op.OFFSET else operands[0] * operands[1]
    if rebuild := _REBUILDERS.get(expr.operator):
        return rebuild(*operands)
    return apply(expr.operator, *operands, type=expr.type)


_REBUILDERS: dict[Operator, Callable[..., Expr]] = {op.SELECT: select, op.AND: all_of, op.OR: any_of}


def _join(operator: Operator, conditions: tuple[Operand, ...], deciding: bool) -> Expr:
    """`deciding` is the truth value with which one condition settles the whole."""
    if any(number(x) is not None and bool(number(x)) == deciding for x in conditions):
        return Const(int(deciding))
    unknown = [lift(x) for x in conditions if number(x) is None]
    return reduce(lambda a, b: Apply(operator, (a, b), INDEX), unknown) if unknown else Const(int(not deciding))


def _terms(index: Expr) -> tuple[Terms, int]:
    if isinstance(index, Sum):
        return index.terms, index.constant
    return ((), int(index.value)) if isinstance(index, Const) else (((index, 1),), 0)


def _sum(terms: Terms, constant: int) -> Expr:
    if not terms:
        return Const(constant)
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 and not constant else Sum(terms, constant)


def _add(a: Expr, b: Expr, sign: int) -> Expr:
    if a.type.element:
        index = b.cast(INDEX) * sign if isinstance(b, Const) or sign < 0 else b
        if isinstance(a, Apply) and a.operator is op.OFFSET:
            index, a = a.operands[1] + index, a.operands[0]
        return a if number(index) == 0 else Apply(op.OFFSET, (a, index), a.type)
    if not a.type == b.type == INDEX:
        if number(b) == 0 or (number(a) == 0 and sign > 0):
            return a if number(b) == 0 else b
        return apply(op.ADD if sign > 0 else op.SUBTRACT, a, b)
    (terms, constant), (others, other_constant) = _terms(a), _terms(b)
    if not others:
        return _sum(terms, constant + sign * other_constant)
    factors = dict(terms)
    for term, factor in others:
        factors[term] = factors.get(term, 0) + sign * factor
    return _sum(tuple([each for each in factors.items() if each[1]]), constant + sign * other_constant)


def _multiply(a: Expr, b: Expr) -> Expr:
    if isinstance(a, Const) and not isinstance(b, Const):
        a, b = b, a
    if (factor := number(b)) == 1:
        return a
    if factor is None or not a.type == b.type == INDEX:
        return apply(op.MULTIPLY, a, b)
    if not factor:
        return Const(0)
    terms, constant = _terms(a)
    if len(terms) > 1 and abs(factor) > 1:  # `(down - first) * 640` reads better, and multiplies once.
        return Sum(((a, factor),), 0)
    return _sum(tuple([(term, each * factor) for term, each in terms]), constant * factor)
