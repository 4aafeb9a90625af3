"""The flash that a module takes. Weights, tables and assembly are known; what a C compiler makes of C is not.

So C has a likely size, by which kernels are chosen, and a greatest one, which budgets count. The figures for that lie
above the worst that GCC and clang made of over a hundred networks, at -O2 and -Os, for Cortex-M, Xtensa and RISC-V.
They hold for a whole model, not for each function. tests/codegen/emit/test_budgets.py checks them.
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tinycc.codegen.emit.builds import Build
from tinycc.codegen.emit.functions import KernelCall, Module
from tinycc.codegen.emit.library import Definition
from tinycc.kernel.analysis import code_bytes
from tinycc.kernel.expressions import Apply, number, parts
from tinycc.kernel.statements import Block, Call, For, Function, Stage, Walk, everything

LAYER_BYTES, INTERFACE_BYTES = 72, 600
"""The likely sizes of a layer's function with its case in the switch, and of the header's calls."""

MOST_LAYER_BYTES, MOST_ARGUMENT_BYTES, MOST_INTERFACE_BYTES = 28, 20, 2000
"""The last also allows for the odd kernel that is unrolled far more than most."""
C_MARGIN = 1.45
MOST_STAGE_BYTES, MOST_CALL_BYTES = 160, 36
"""Of a copy or a fill, inlined; and of the registers that a call has saved and the literals that it needs."""
MOST_UNROLLED_BYTES = 300
"""clang unrolls an innermost loop, which adds about its body again, up to this."""
FEW_TRIPS = 16
FLOAT_HELPER_BYTES = 24
"""What such a function of runtime_c has besides its usual path, for NaNs and the like."""
OUT_OF_LINE_BYTES = {"tinycc_float.h": 250, "tinycc_math.h": 400}
"""Of the helpers that a header's functions share."""


class Flash(NamedTuple):
    weights: int = 0
    likely_code: int = 0
    """All but the weights."""
    most_code: int = 0

    @property
    def likely(self) -> int:
        return self.weights + self.likely_code

    @property
    def most(self) -> int:
        return self.weights + self.most_code

    def plus(self, likely: int, most: int | None = None) -> "Flash":
        """With more code, whose size is exact unless `most` is given."""
        return Flash(self.weights, self.likely_code + likely, self.most_code + (likely if most is None else most))


def flash_of(module: Module, build: Build) -> Flash:
    flash = Flash(sum(constant.nbytes for constant in module.constants.of(build)))
    flash = flash.plus(INTERFACE_BYTES, MOST_INTERFACE_BYTES)
    flash = flash.plus(0, sum(OUT_OF_LINE_BYTES.get(header, 0) for header in module.library.headers))
    for definition in module.library:
        if build in definition.builds:
            flash = flash.plus(definition.nbytes, _most_bytes(definition))
    for procedure in module.procedures:
        flash = flash.plus(procedure.table_bytes)
        for layer in procedure.layers:
            arguments = len(_taken(layer.calls, build).arguments) + len(layer.fields)
            flash = flash.plus(LAYER_BYTES, MOST_LAYER_BYTES + MOST_ARGUMENT_BYTES * arguments)
    return flash


def _taken(calls: list[KernelCall], build: Build) -> KernelCall:
    return next(call for call in calls if build in call.builds)


_most_sizes: WeakKeyDictionary[Function, int] = WeakKeyDictionary()


def _most_bytes(definition: Definition) -> int:
    """A function that drivers share is counted in each of them, since a compiler may inline it."""
    if not isinstance(definition.routine, Function):
        return definition.nbytes
    return _most_inlined(definition.routine) if definition.is_driver else 0


def _most_inlined(function: Function) -> int:
    if function not in _most_sizes:
        _most_sizes[function] = int(C_MARGIN * code_bytes(function)) + sum(_growth(function.body))
    return _most_sizes[function]


def _growth(body: Block) -> Iterator[int]:
    """What inlining and unrolling can add."""
    inlined = set()
    for statement in everything(body):
        if isinstance(statement, Stage):
            yield MOST_STAGE_BYTES
        elif isinstance(statement, Call):
            yield MOST_CALL_BYTES
            if isinstance(statement.callee, Function) and statement.callee not in inlined:
                inlined.add(statement.callee)
                yield _most_inlined(statement.callee)
        elif isinstance(statement, For | Walk) and _may_be_unrolled(statement):
            yield min(code_bytes(Function("", "", statement.body)), MOST_UNROLLED_BYTES)
        for part in (x for expr in statement.expressions for x in parts(expr)):
            if isinstance(part, Apply) and part.operator.cost and part.operator.header in OUT_OF_LINE_BYTES:
                yield FLOAT_HELPER_BYTES


def _may_be_unrolled(loop: For | Walk) -> bool:
    """One that makes calls is unrolled only whole, if its trips are few."""
    inside = list(everything(loop.body))
    if any(isinstance(x, For | Walk) for x in inside):
        return False
    trips = number((loop.stop - loop.start) // loop.step if isinstance(loop, For) else loop.trips)
    return (trips is not None and trips <= FEW_TRIPS) or not any(isinstance(x, Call | Stage) for x in inside)
