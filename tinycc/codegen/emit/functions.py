"""Turns a program's stages into C: shared kernel functions, a named call for each layer, and the table of steps.

All text here still has the `tinycc_` prefix, and none of it comes from the user.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from textwrap import indent

from tinycc.codegen.emit.arguments import Arguments
from tinycc.codegen.emit.weights import Build, ConstantPool
from tinycc.codegen.schedule.program import Band, Move, Program, Stage
from tinycc.compiler.types import Array
from tinycc.kernel.contract import Kernel, Routine
from tinycc.kernel.guards import Guard
from tinycc.kernel.transition import as_code

LAYER_CODE_BYTES = 72
"""Estimated, for a layer's call and its case in the switch."""

LONGEST_ARGUMENTS = 72
ACTION_SPACING = 17
"""Too sparse for a jump table, after which clang for Xtensa misplaces the next function's literals."""


@dataclass
class Definition:
    source: str
    build: Build


@dataclass(frozen=True)
class LayerFunction:
    name: str
    stage: Stage
    calls: Mapping[Build, str]
    words: int
    """Of the step table, after the action."""
    traces: list[str]
    """For each result, the arguments that say which of its bytes were just written."""

    @property
    def parameters(self) -> list[tuple[str, str]]:
        """`at` is the memory that the procedure's offsets count from; `arena` is the model's, with its bindings."""
        every = [("uint8_t *", "at"), ("uint8_t *", "arena"), ("const $word *", "step"), ("const void *", "pushed")]
        used = _identifiers(" ".join([*self.calls.values(), *self.traces]))
        return [(type, name) for type, name in every if name in used]

    @property
    def idle_parameters(self) -> list[str]:
        """Those that some build does not use."""
        return [name for _, name in self.parameters if any(name not in _identifiers(x) for x in self.calls.values())]


@dataclass(frozen=True)
class Procedure:
    """The model, or the body of one of its loops."""

    prefix: str
    program: Program
    offsets: dict[str, int]
    layers: list[LayerFunction]
    steps: list[list[int]]
    """The table, or nothing if the steps are written out as calls."""

    @property
    def has_moves(self) -> bool:
        return any(isinstance(step, Move) for step in self.program.steps)

    @property
    def word_type(self) -> str:
        return "uint16_t" if max((max(step) for step in self.steps), default=0) < 1 << 16 else "uint32_t"

    @property
    def table_bytes(self) -> int:
        return sum(map(len, self.steps)) * (2 if self.word_type == "uint16_t" else 4)


@dataclass
class Module:
    """Everything that a program needs at file scope. Loop bodies come before the procedures that run them."""

    weights_in_blob: bool = False
    constants: ConstantPool = field(default_factory=ConstantPool)
    routines: dict[str, Definition] = field(default_factory=dict)
    headers: dict[str, None] = field(default_factory=lambda: {"tinycc_memory.h": None})
    guards: dict[Guard, None] = field(default_factory=dict)
    procedures: list[Procedure] = field(default_factory=list)
    code_bytes: int = 0
    """Estimated, on the target."""

    @property
    def weight_bytes(self) -> int:
        return self.constants.size(Build.TUNED)

    def add_program(self, program: Program, prefix: str = "tinycc", resumable: bool = False) -> None:
        offsets: dict[str, int] = {}
        layers = [self._layer(stage, prefix, offsets) for stage in program.stages]
        tabled = resumable or any(len(stage.bands) != 1 for stage in program.stages)
        steps = [_record(step, len(layers)) for step in program.steps] if tabled else []
        procedure = Procedure(prefix, program, offsets, layers, steps)
        self.procedures.append(procedure)
        self.code_bytes += procedure.table_bytes + LAYER_CODE_BYTES * len(layers)

    def _layer(self, stage: Stage, prefix: str, offsets: dict[str, int]) -> LayerFunction:
        arguments = Arguments(stage, f"{prefix}_layer{stage.index}", offsets)
        if body := stage.body:
            self.add_program(body, arguments.stem)
        tuned = stage.kernel is not stage.alternatives[-1]
        sides = (
            {Build.TUNED: stage.kernel, Build.PLAIN: stage.alternatives[-1]} if tuned else {Build.BOTH: stage.kernel}
        )
        calls = {build: self._call(kernel, build, arguments) for build, kernel in sides.items()}
        name = f"{arguments.stem}_{describe(stage)}"
        return LayerFunction(name, stage, calls, len(stage.varying_fields), list(arguments.traces()))

    def _call(self, kernel: Kernel, build: Build, arguments: Arguments) -> str:
        """Define the kernel's function, and return the layer's call of it."""
        code, layer, stem = (
            as_code(kernel.generate(), arguments.stage.layer.node, arguments.stage.split == "channels"),
            arguments.stage.layer,
            arguments.stem,
        )
        body = code.body.replace("$body", f"{stem}_all_steps")
        given = list(arguments.of_kernel(_identifiers(body), code.constants, partial(self._constant, stem, build)))
        signature = ", ".join(x.type + x.name for x in given) or "void"
        source = f"static void $self({signature}) {{\n    TINYCC_WRITES_MEMORY();\n{indent(body.strip(), '    ')}\n}}"
        if arguments.stage.body:
            source = f"static void {stem}_all_steps(uint8_t *at, uint8_t *arena);\n{source}"
        routine = Routine.named_by_content(f"{layer.node.op.mnemonic}_kernel", source, code.routines)
        self.headers |= dict.fromkeys(code.headers)
        self.guards |= {kernel.guard: None} if kernel.guard else {}
        self._define(routine, build, kernel.code_bytes)
        values = [x.typed_value for x in given]
        separator = ", " if sum(map(len, values)) <= LONGEST_ARGUMENTS else ",\n        "
        return f"{routine.name}({separator.join(values)});"

    def _constant(self, stem: str, build: Build, role: str, data: Array) -> str:
        name = self.constants.add(f"{stem}_{'plain_' * (build == Build.PLAIN)}{role}", data, build).name
        return f"tinycc_weights(arena) + {name.upper()}_AT" if self.weights_in_blob else name

    def _define(self, routine: Routine, build: Build, code_bytes: int) -> None:
        """Add a kernel and what it calls. Its size is charged in proportion to the text that is new."""
        new = total = 0
        for part in _callees_first(routine):
            known = self.routines.setdefault(part.name, Definition(part.source, Build(0)))
            assert known.source == part.source, f"two routines are named {part.name}"
            total += len(part.source)
            new += len(part.source) * (Build.TUNED in build & ~known.build)
            known.build |= build
        self.code_bytes += code_bytes * new // total


def describe(stage: Stage) -> str:
    """What a layer does, as part of a C name."""
    op = stage.layer.node.op
    if stage.layer.receives_input:
        return "input"
    return str(getattr(op, "function", None) or "_".join([*([op.kind] if hasattr(op, "kind") else []), op.mnemonic]))


def _callees_first(routine: Routine) -> list[Routine]:
    return [*(part for callee in routine.calls for part in _callees_first(callee)), routine]


def _identifiers(body: str) -> set[str]:
    return set(re.findall(r"(?<![.\w])(?<!->)[A-Za-z_]\w*", re.sub(r"/\*.*?\*/|//[^\n]*", "", body, flags=re.S)))


def _record(step: Band | Move, layers: int) -> list[int]:
    """An action and its words. Actions past the layers are moves in the arena and in the slow memory."""
    if isinstance(step, Move):
        return [(layers + step.to.slow) * ACTION_SPACING, step.to.offset, step.source.offset, step.size]
    return [step.stage.index * ACTION_SPACING, *(step.fields[index] for index in step.stage.varying_fields)]
