"""What a layer's function passes to its kernel, as C. kernel/band.py says what each argument means."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from tinycc.codegen.schedule.candidates import PUSHED
from tinycc.codegen.schedule.loops import ARENA, BODY, result_name
from tinycc.codegen.schedule.memory import Place
from tinycc.codegen.schedule.program import Stage
from tinycc.compiler.types import Array
from tinycc.kernel.band import ACCUMULATORS, CHANNEL, CHANNELS, ROW, ROWS, SCRATCH
from tinycc.kernel.expressions import Buffer, Var
from tinycc.kernel.types import UINT8, VOID, Type

RESULT_OFFSET = "y_offset"


class Argument(NamedTuple):
    text: str
    uses: frozenset[str] = frozenset()
    """The parameters of the layer's function that it names."""
    type: Type = ARENA.type
    """If it is a pointer."""

    @classmethod
    def parameter(cls, name: str) -> "Argument":
        return cls(name, frozenset([name]))

    def plus(self, offset: "Argument") -> "Argument":
        """A pointer, moved on by so many bytes."""
        if offset.text == "0":
            return self
        start = self if self.type.pointee == UINT8 else self.cast(UINT8.pointer())
        return Argument(f"{start.text} + {offset.text}", self.uses | offset.uses, start.type)

    def cast(self, type: Type) -> "Argument":
        return (
            self
            if type.pointee in (VOID, self.type.pointee)
            else Argument(f"({type.name})({self.text})", self.uses, type)
        )


Store = Callable[[Buffer, Array], Argument]
"""Puts a constant with the weights, and gives its address."""


class Arguments:
    """What is the same in every band is a number, and the rest is a parameter of the layer's function.

    `memory` is the pointer that places count from. Each place that is used gets a name in `offsets`, after `stem`.
    """

    def __init__(self, stage: Stage, model: str, stem: str, memory: str) -> None:
        self.stage, self.stem, self._model, self._memory = stage, stem, model, memory
        self.offsets: dict[str, int] = {}
        buffers = SCRATCH, ACCUMULATORS, *(f"x{number}" for number in range(len(stage.operands)))
        fields = [x.name for x in (ROW, ROWS, CHANNEL, CHANNELS)] + [*(f"{x}_offset" for x in buffers), RESULT_OFFSET]
        self.varying = [fields[index] for index in stage.varying_fields]
        # A layer whose rows nobody asks for is never called.
        first = stage.bands[0].fields if stage.bands else (0, 1, 0, 1, *[0] * (len(buffers) + 1))
        self.fixed = {name: value for name, value in zip(fields, first, strict=True) if name not in self.varying}

    def value(self, parameter: Var, store: Store) -> Argument:
        name = parameter.name
        if name == BODY.name:
            return Argument(f"{self.stem}_all_steps")
        if name in (ARENA.name, PUSHED.name):
            return Argument.parameter(name)
        if not isinstance(parameter, Buffer):
            return Argument(f"{self.fixed[name]} /* {name} */") if name in self.fixed else Argument.parameter(name)
        address = store(parameter, parameter.contents()) if parameter.contents else self._buffer(parameter, store)
        return address.cast(parameter.type)

    def traces(self) -> Iterator[Argument]:
        """For each result, the arguments of the hook that is told which of its bytes were just written."""
        stage, layer, row, rows = self.stage, self.stage.layer, self._field(ROW.name), self._field(ROWS.name)
        for number, (tensor, place) in enumerate(zip(layer.results, stage.results, strict=True)):
            if self.fixed.get(ROWS.name) == layer.rows:
                span = f"0, {tensor.nbytes}"
            elif layer.accumulates:
                span = f"0, {row.text} + {rows.text} == {layer.rows} ? {tensor.nbytes} : 0"
            else:
                span = f"{row.text} * {layer.row_bytes}, {rows.text} * {tensor.nbytes // layer.rows}"
            data = self._address(result_name(number), place).plus(self._field(RESULT_OFFSET))
            yield Argument(f"{stage.index}, {number}, {data.text}, {span}", data.uses | row.uses | rows.uses)

    def _buffer(self, buffer: Buffer, store: Store) -> Argument:
        stage, name = self.stage, buffer.name
        if name in (SCRATCH, ACCUMULATORS):
            place = stage.scratch if name == SCRATCH else stage.sums
            start = self._address(name, place) if place else Argument.parameter(self._memory)
            return start.plus(self._field(f"{name}_offset"))
        if name in self._results:
            return self._address(name, self._results[name]).plus(self._field(RESULT_OFFSET))
        number = int(name.removeprefix("x"))
        place = stage.operands[number]
        start = self._address(name, place) if place else store(buffer, stage.layer.operands[number].value.array)
        return start.plus(self._field(f"{name}_offset"))

    @cached_property
    def _results(self) -> Mapping[str, Place]:
        return {result_name(number): place for number, place in enumerate(self.stage.results)}

    def _field(self, name: str) -> Argument:
        return Argument(str(self.fixed[name])) if name in self.fixed else Argument.parameter(name)

    def _address(self, role: str, place: Place) -> Argument:
        name = f"{self.stem}_{role}".upper()
        self.offsets[name] = place.offset
        if place.slow:
            return Argument(f"{self._model}_slow({ARENA.name}) + {name}", frozenset([ARENA.name]))
        return Argument.parameter(self._memory).plus(Argument(name))
