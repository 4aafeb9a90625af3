"""Turns a program's stages into C: a function for each layer, which calls its kernel, and the order of the steps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from tinycc.codegen.emit.arguments import Argument, Arguments
from tinycc.codegen.emit.builds import Build, Builds
from tinycc.codegen.emit.library import Definition, Library
from tinycc.codegen.emit.weights import Constant, ConstantPool
from tinycc.codegen.schedule.candidates import PUSHED
from tinycc.codegen.schedule.loops import ARENA, INNER
from tinycc.codegen.schedule.program import Move, Program, Stage, Steps
from tinycc.codegen.schedule.waits import Turn, turns
from tinycc.compiler.types import Array
from tinycc.kernel.band import BAND_VARIABLES, CHANNEL
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer
from tinycc.kernel.fingerprint import fingerprint
from tinycc.kernel.guards import Guard
from tinycc.kernel.statements import Function
from tinycc.kernel.types import Type

ACTION_SPACING = 17
"""Too sparse for a jump table, after which clang for Xtensa misplaces the next function's literals."""


@dataclass(frozen=True)
class KernelCall:
    kernel: Kernel
    builds: list[Build]
    code: list[Definition]
    """All that it runs, the driver last."""
    constants: list[Constant]
    arguments: Mapping[str, Argument]
    takes_all_channels: bool
    """Whether the cores share the layer by channels and this kernel cannot, so that the first core does it all."""

    @property
    def uses(self) -> set[str]:
        named = {name for argument in self.arguments.values() for name in argument.uses}
        return named | {CHANNEL.name} if self.takes_all_channels else named


@dataclass(frozen=True)
class LayerFunction:
    name: str
    stage: Stage
    calls: list[KernelCall]
    """One for each set of builds, best first."""
    offsets: Mapping[str, int]
    fields: list[str]
    """What differs between its bands, as the table of steps holds it."""
    traces: list[Argument]

    @cached_property
    def pointers(self) -> dict[str, str]:
        """The parameters before the fields, with their types."""
        used = set[str]().union(*(call.uses for call in self.calls), *(trace.uses for trace in self.traces))
        every = {x.name: x.type.name for x in (INNER, ARENA, PUSHED)}
        return {name: type for name, type in every.items() if name in used}

    @property
    def idle_parameters(self) -> list[str]:
        """Those that some build does not use."""
        return [name for name in [*self.pointers, *self.fields] if any(name not in x.uses for x in self.calls)]


class Step(NamedTuple):
    action: int
    """A layer's index. Those past the layers are moves: in the arena, and then in the slow memory."""
    words: tuple[int, ...]


@dataclass(frozen=True)
class Procedure:
    """A whole run, one hop, or the body of a loop."""

    prefix: str
    memory: str
    program: Steps
    layers: list[LayerFunction]
    steps: list[Step]
    """The table, or nothing if the steps are written out as calls."""

    @property
    def has_moves(self) -> bool:
        return any(isinstance(step, Move) for step in self.program.steps)

    @cached_property
    def word_bytes(self) -> int:
        largest = max((max((x.action * ACTION_SPACING, *x.words)) for x in self.steps), default=0)
        return 2 if max(largest, self._starts[-1]) < 1 << 16 else 4

    @cached_property
    def _starts(self) -> list[int]:
        """The word at which each step starts in the table, and the table's end."""
        return [0, *accumulate(1 + len(step.words) for step in self.steps)]

    @property
    def turns(self) -> list[list[Turn]]:
        """For each of two cores, with each step given by its start."""
        assert isinstance(self.program, Program)
        return [[Turn(self._starts[step], after) for step, after in own] for own in turns(self.program)]

    @property
    def turn_bytes(self) -> int:
        return len(self.steps) * len(Turn._fields) * self.word_bytes

    @property
    def table_bytes(self) -> int:
        return self._starts[-1] * self.word_bytes


class Module:
    """Everything that a program needs at file scope. A `resumable` one always has a table of steps."""

    def __init__(
        self,
        program: Program,
        name: str,
        constants: ConstantPool,
        weights_in_blob: bool = False,
        resumable: bool = False,
    ) -> None:
        self.name, self.weights_in_blob = name, weights_in_blob
        self.builds, self.library, self.constants = Builds(program), Library(name), constants
        entries: dict[str, Steps] = {f"{name}_hop": program.hop} if program.hop and program.hop.stages else {}
        entries[name] = program
        self._arguments = {x.stem: x for prefix, y in entries.items() for x in _arguments(y, name, prefix, ARENA.name)}
        self._fixed = self._fixed_in_every_call()
        self.procedures: list[Procedure] = []
        """Loop bodies come before the procedures that run them, so the model is last."""
        for prefix, entry in entries.items():
            self._add(entry, prefix, ARENA.name, resumable and entry is program)
        guards = self.builds.guards
        self.probes = {x: self._define(x, x.probe.function(), "init") for x in guards if x.probe}
        self.movers = {x: self._define(x, x.mover(), "moves") for x in guards if x.mover}

    def _define(self, guard: Guard, function: Function, user: str) -> Definition:
        """For the builds in which the guard holds."""
        builds = [build for build in self.builds.all if guard in build]
        return self.library.add(function, {}, builds, user, is_stand_in=False)[-1]

    def _fixed_in_every_call(self) -> dict[str, dict[str, int]]:
        """For each kernel's fingerprint, the numbers that all the layers which share it pass."""
        fixed: dict[str, dict[str, int]] = {}
        for arguments in self._arguments.values():
            stage = arguments.stage
            for kernel, _ in self.builds.choices(stage):
                function = kernel.generate()
                taken = BAND_VARIABLES.intersection(x.name for x in function.parameters)
                own = {name: value for name, value in arguments.fixed.items() if name in taken}
                key = fingerprint(function)
                fixed[key] = dict(fixed.get(key, own).items() & own.items())
        return fixed

    def _add(self, program: Steps, prefix: str, memory: str, resumable: bool = False) -> None:
        layers = [self._layer(self._arguments[_stem(prefix, stage)], prefix == self.name) for stage in program.stages]
        is_tabled = resumable or any(len(stage.bands) != 1 for stage in program.stages)
        self.procedures.append(Procedure(prefix, memory, program, layers, list(_steps(program)) if is_tabled else []))

    def _layer(self, arguments: Arguments, is_traced: bool) -> LayerFunction:
        stage = arguments.stage
        if body := stage.body:
            self._add(body, arguments.stem, INNER.name)
        choices = self.builds.choices(stage)
        # These tell apart the names of the kernels' constants.
        labels = ["", *(f"choice{index + 1}_" for index in range(1, len(choices) - 1)), "plain_"]
        calls = [self._call(*choice, arguments, label) for choice, label in zip(choices, labels, strict=False)]
        traces = list(arguments.traces()) if is_traced else []
        name = f"{arguments.stem}_{describe(stage)}"
        return LayerFunction(name, stage, calls, arguments.offsets, arguments.varying, traces)

    def _call(self, kernel: Kernel, builds: list[Build], arguments: Arguments, label: str) -> KernelCall:
        function, constants = kernel.generate(), []

        def store(buffer: Buffer, data: Array) -> Argument:
            constant = self.constants.add(f"{arguments.stem}_{label}{buffer.name}", data, buffer.alignment, builds)
            constants.append(constant)
            if self.weights_in_blob:
                blob = Argument(f"{self.name}_weights({ARENA.name})", frozenset([ARENA.name]))
                return blob.plus(Argument(f"{constant.name.upper()}_AT"))
            return Argument(constant.name, type=Type.of(data.dtype).pointer())

        layer = arguments.stem.removeprefix(f"{self.name}_")
        is_stand_in = kernel is arguments.stage.alternatives[-1] and kernel is not arguments.stage.kernel
        code = self.library.add(function, self._fixed[fingerprint(function)], builds, layer, is_stand_in)
        driver = code[-1].routine
        assert isinstance(driver, Function)
        # A driver may be another layer's, and its buffers would then hold that layer's weights.
        own = {x.name: x for x in function.parameters}
        given = {x.name: arguments.value(own[x.name], store) for x in driver.parameters}
        takes_all_channels = CHANNEL.name in arguments.varying and not kernel.channel_multiple
        return KernelCall(kernel, builds, code, constants, given, takes_all_channels)


def describe(stage: Stage) -> str:
    """What a layer does, as part of a C name."""
    op = stage.layer.node.op
    if stage.layer.receives_input:
        return "input"
    return str(getattr(op, "function", None) or "_".join([*([op.kind] if hasattr(op, "kind") else []), op.mnemonic]))


def _stem(prefix: str, stage: Stage) -> str:
    return f"{prefix}_layer{stage.index}"


def _arguments(program: Steps, model: str, prefix: str, memory: str) -> Iterator[Arguments]:
    for stage in program.stages:
        stem = _stem(prefix, stage)
        yield Arguments(stage, model, stem, memory)
        if body := stage.body:
            yield from _arguments(body, model, stem, INNER.name)


def _steps(program: Steps) -> Iterator[Step]:
    for step in program.steps:
        if isinstance(step, Move):
            yield Step(len(program.stages) + step.to.slow, (step.to.offset, step.source.offset, step.size))
        else:
            yield Step(step.stage.index, tuple(step.fields[index] for index in step.stage.varying_fields))
