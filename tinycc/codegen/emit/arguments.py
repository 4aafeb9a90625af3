"""What a layer's function passes to its kernel, as C. targets/kernel.py says what each argument means."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tinycc.codegen.schedule.candidates import result_name
from tinycc.codegen.schedule.memory import Place
from tinycc.codegen.schedule.program import Stage
from tinycc.compiler.types import Array
from tinycc.kernel.contract import c_type


class Argument(NamedTuple):
    type: str
    name: str
    value: str

    @property
    def typed_value(self) -> str:
        """Only a sum of bytes needs a cast."""
        return f"({self.type})({self.value})" if " + " in self.value and "void" not in self.type else self.value


class Arguments:
    """What is the same in every band is a number, and the rest comes from the table of steps.

    The arena offsets that it names, after `stem`, are added to `offsets`.
    """

    def __init__(self, stage: Stage, stem: str, offsets: dict[str, int]) -> None:
        self.stage, self.stem, self._offsets = stage, stem, offsets
        varying = stage.varying_fields
        # A layer whose rows nobody asks for is never called.
        first = stage.bands[0].fields if stage.bands else (0, 1, 0, 1, *[0] * (len(stage.operands) + 3))
        fields = (f"step[{varying.index(i)}]" if i in varying else str(x) for i, x in enumerate(first))
        self._row, self._rows, self._channel, self._channels, into_scratch, into_sums, *into_tensors = fields
        *self._into_operands, self._into_result = into_tensors
        self._into_working = {"scratch": into_scratch, "sums": into_sums}

    def of_kernel(
        self, used: set[str], constants: Mapping[str, Array], store: Callable[[str, Array], str]
    ) -> Iterator[Argument]:
        """Those whose names are `used`. `store` puts a named constant in flash, and returns a pointer to it."""
        stage, layer = self.stage, self.stage.layer
        for number, (operand, place) in enumerate(zip(layer.operands, stage.operands, strict=True)):
            if (name := f"x{number}") in used:
                offset = self._into_operands[number]
                if place:
                    pointer = self._address(name, place, offset)
                else:
                    pointer = store(name, operand.value.array)
                    pointer = pointer if offset == "0" else f"(const uint8_t *){pointer} + {offset}"
                yield Argument(f"const {c_type(operand.value.type.dtype)} *", name, pointer)
        for number, (value, place) in enumerate(zip(layer.node.outputs, stage.results, strict=True)):
            if (name := result_name(number)) in used:
                yield Argument(f"{c_type(value.type.dtype)} *", name, self._address(name, place, self._into_result))
        for name, data in constants.items():
            if name in used:
                yield Argument(f"const {c_type(data.dtype)} *", name, store(name, data))
        for name, working in (("scratch", stage.scratch), ("sums", stage.sums)):
            if name in used:
                yield Argument(
                    "void *", name, self._address(name, working, self._into_working[name]) if working else "at"
                )
        others = [Argument("int ", "row", self._row), Argument("int ", "rows", self._rows)]
        others += [Argument("int ", "channel", self._channel), Argument("int ", "channels", self._channels)]
        if layer.receives_input:
            others.append(Argument("const void *", "pushed", "pushed"))
        if stage.body:
            others.append(Argument("uint8_t *", "arena", "arena"))
        yield from (other for other in others if other.name in used)

    def traces(self) -> Iterator[str]:
        """For each result, the arguments of the hook that is told which of its bytes were just written."""
        stage, layer, row, rows = self.stage, self.stage.layer, self._row, self._rows
        for number, (tensor, place) in enumerate(zip(layer.results, stage.results, strict=True)):
            span = f"{row} * {layer.row_bytes}, {rows} * {tensor.nbytes // layer.rows}"
            if layer.accumulates:
                span = f"0, {row} + {rows} == {layer.rows} ? {tensor.nbytes} : 0"
            yield f"{stage.index}, {number}, {self._address(result_name(number), place, self._into_result)}, {span}"

    def _address(self, role: str, place: Place, offset: str = "0") -> str:
        name = f"{self.stem}_{role}".upper()
        self._offsets[name] = place.offset
        start = f"{'tinycc_slow(arena)' if place.slow else 'at'} + {name}"
        return start if offset == "0" else f"{start} + {offset}"
