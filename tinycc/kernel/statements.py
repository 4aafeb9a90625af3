"""Statements of the kernel IR, and the functions and assembly routines that they call."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tinycc.kernel.expressions import Apply, Buffer, Expr, Var, parts
from tinycc.kernel.operators import Operator


@dataclass(frozen=True)
class Statement:
    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Those that it evaluates itself, as against the statements inside it."""
        return tuple([x for name, x in vars(self).items() if isinstance(x, Expr) and name != "variable"])

    @cached_property
    def parts(self) -> tuple[Expr, ...]:
        """Its expressions and all those inside them."""
        return tuple(parts(*self.expressions))

    @property
    def bodies(self) -> tuple["Block", ...]:
        return ()

    @cached_property
    def free_variables(self) -> dict[str, Var]:
        """Those that it takes from outside, by name."""
        free: dict[str, Var] = {}
        for body in self.bodies:
            free |= free_variables(body)
        if isinstance(self, For):
            free.pop(self.variable.name, None)
        return free | {x.name: x for x in self.parts if isinstance(x, Var)}


Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Comment(Statement):
    text: str


@dataclass(frozen=True)
class Let(Statement):
    """Declares a variable until the end of its block."""

    variable: Var
    value: Expr


@dataclass(frozen=True)
class Assign(Statement):
    """To a variable or an element. With an `operator`, the target is also its first operand, as in `+=`."""

    target: Expr
    value: Expr
    operator: Operator | None = None


@dataclass(frozen=True)
class Evaluate(Statement):
    """Applies a function of runtime_c for its effect."""

    effect: Expr


@dataclass(frozen=True)
class Stage(Statement):
    """Writes `count` elements at `to`, with no unaligned access.

    It copies them if `source` is a pointer, widening them if its elements are narrower; the two may overlap unless it
    widens. It pads with `source` if that is a number.
    """

    to: Expr
    source: Expr
    count: Expr


@dataclass(frozen=True)
class Barrier(Statement):
    """Waits until the other core has come as far, and has made its stores visible. They meet through `flags`."""

    flags: Expr
    core: Expr


@dataclass(frozen=True)
class Scope(Statement):
    body: Block

    @property
    def bodies(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True)
class For(Scope):
    """Counts `variable` up from `start` while it is below `stop`.

    Where the data decides the trips, `typical_trips` stands in for them in costs.
    """

    variable: Var
    start: Expr
    stop: Expr
    step: int = 1
    typical_trips: float = 1


@dataclass(frozen=True)
class Walk(Scope):
    """A loop with no counter: after each trip every pointer moves on by its step, and the first one ends the loop."""

    trips: Expr
    steps: tuple[tuple[Var, int], ...]
    typical_trips: float = 1

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.trips, *(pointer for pointer, _ in self.steps))


@dataclass(frozen=True)
class If(Scope):
    """Where the data decides the condition, `likelihood` stands in for it in costs."""

    condition: Expr
    otherwise: Block = ()
    likelihood: float = 0.5

    @property
    def bodies(self) -> tuple[Block, ...]:
        return self.body, self.otherwise


@dataclass(frozen=True, eq=False)
class Assembly:
    """A routine in assembly, as the kernel IR sees it. It returns nothing."""

    name: str
    """What it is, as part of a C name."""
    summary: str
    parameters: tuple[Var, ...]
    """A `Buffer` among them states the alignment that it needs."""
    lines: Callable[[str], Iterable[str]]
    """Its directives, labels and instructions from its entry on, given its symbol."""
    cycles: Callable[[Mapping[str, int]], float]
    """Of one call, given the integer arguments that are known, with memory that never stalls."""
    code_bytes: int
    directives: Callable[[str], Iterable[str]] = lambda symbol: ()
    """What must come before its entry."""
    counts: frozenset[str] | None = None
    """The only parameters that `cycles` looks at, if that is known. Costs are then found sooner."""


@dataclass(frozen=True, eq=False)
class Function:
    """A kernel's driver, or a piece that several share. Its parameters are the variables that it does not declare."""

    name: str
    """What it is, as part of a C name."""
    summary: str
    body: Block

    @cached_property
    def parameters(self) -> tuple[Var, ...]:
        """Pointers first, each kind by name."""
        return tuple(sorted(free_variables(self.body).values(), key=lambda x: (not x.type.element, x.name)))

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(x for x in self.parameters if isinstance(x, Buffer))

    @cached_property
    def callees(self) -> tuple["Function | Assembly", ...]:
        """Direct and indirect ones, each after those that it calls."""
        found: dict[Function | Assembly, None] = {}
        for callee in (x.callee for x in everything(self.body) if isinstance(x, Call)):
            found |= dict.fromkeys([*(callee.callees if isinstance(callee, Function) else ()), callee])
        return tuple(found)

    @cached_property
    def assigned(self) -> frozenset[str]:
        """The variables that change after they are declared."""
        targets: list[Expr] = []
        for statement in everything(self.body):
            if isinstance(statement, Assign):
                targets.append(statement.target)
            elif isinstance(statement, Walk):
                targets += (pointer for pointer, _ in statement.steps)
            inner = (x for x in statement.parts if isinstance(x, Apply))
            targets += (x.operands[0] for x in inner if x.operator.changes_operand)
        return frozenset(x.name for x in targets if isinstance(x, Var))


@dataclass(frozen=True)
class Call(Statement):
    callee: Function | Assembly
    arguments: tuple[Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.arguments


def everything(block: Block) -> Iterator[Statement]:
    """Each statement, and after it those inside it."""
    for statement in block:
        yield statement
        for body in statement.bodies:
            yield from everything(body)


def variables(*expressions: Expr) -> dict[str, Var]:
    return {x.name: x for x in parts(*expressions) if isinstance(x, Var)}


def free_variables(block: Block) -> dict[str, Var]:
    """Those that the block uses before it declares them, by name."""
    free: dict[str, Var] = {}
    for statement in reversed(block):
        if isinstance(statement, Let):
            free.pop(statement.variable.name, None)
        free |= statement.free_variables
    return free
