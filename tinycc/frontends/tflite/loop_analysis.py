"""What a WHILE does: its counters, its number of steps, and the sequences that it reads and writes.

The converter spells a recurrent layer as a loop with counters. The body reads step `i` of a sequence with GATHER, and
writes step `i` of a result by cutting it in two around that place, or with DYNAMIC_UPDATE_SLICE. With
SELECT_TF_OPS, it gets and sets the items of lists.
"""

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType
from tinycc.frontends.tflite import tensor_lists
from tinycc.frontends.tflite.layer import Layer
from tinycc.frontends.tflite.model_file import LIST, FileOperator, FileTensor, Subgraph
from tinycc.frontends.tflite.scope import Scope

AFFINE = {"ADD", "SUB", "CONCATENATION", "EXPAND_DIMS", "PACK", "RESHAPE", "SQUEEZE"}
"""Where only these stand between the counters and an index, two steps tell what it is at every step."""
COMPARISONS = {"EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"}
LOGICAL = {"LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR"}
NO_TRIP_COUNT = "its number of steps is not known when compiling; export the model with a fixed sequence length"


class Loop:
    """A WHILE, and what its operands are for. They are known by their positions."""

    def __init__(self, layer: Layer, condition: Subgraph, body: Subgraph) -> None:
        self.layer, self.condition, self.body = layer, condition, body
        self.operands = layer.inputs()
        counts = {len(self.operands), len(condition.inputs), len(body.inputs), len(body.outputs)}
        require(len(counts) == len(condition.outputs) == 1, "its subgraphs do not match its operands")
        self.producers = {tensor: operator for operator in body.operators for tensor in operator.outputs}
        self.positions = {tensor: index for index, tensor in enumerate(body.inputs)}
        self.invariant = {index for tensor, index in self.positions.items() if body.outputs[index] is tensor}
        self.counters = {index: step for index in range(len(self.operands)) if (step := self._increment(index))}
        """What each step adds to each."""
        self.length = self._trip_count()
        self._shape_blank_lists()

    def _shape_blank_lists(self) -> None:
        """They start as zeros, of the shape that the first step gives them."""
        lists = [index for index, tensor in enumerate(self.body.inputs) if tensor.element == LIST]
        if blanks := [index for index in lists if tensor_lists.is_blank(self.operands[index])]:
            builder = Builder()
            results = self.layer.scope.nested(builder).call(self.body, self.at_step(builder, 0))
            for index in blanks:
                self.operands[index] = tensor_lists.zeros(builder, results[index].type)

    def _increment(self, index: int) -> int:
        start, update = self.operands[index], self.producers.get(self.body.outputs[index])
        if not start.is_constant or start.type.dtype not in (DType.INT32, DType.INT64) or start.type.size != 1:
            return 0
        if not update or update.kind != "ADD" or update.options.get("fused_activation_function"):
            return 0
        others = [tensor for tensor in update.operands if tensor is not self.body.inputs[index]]
        if len(update.operands) != 2 or len(others) != 1 or others[0] in self.producers or others[0] in self.positions:
            return 0
        step = self.layer.session.constant(others[0])
        return int(step.array.item()) if step.type.size == 1 and step.type.dtype == start.type.dtype else 0

    def counter(self, index: int, steps: int | Array) -> Value:
        start = self.operands[index].array
        return Value.constant(np.asarray(start + self.counters[index] * steps, start.dtype))

    def at_step(self, builder: Builder, steps: int | Array) -> list[Value]:
        """Stand-ins for the operands: the counters at those steps, the constants, and inputs for what else varies."""
        return [
            self.counter(index, steps) if index in self.counters else self.stand_in(builder, index)
            for index in range(len(self.operands))
        ]

    def stand_in(self, builder: Builder, index: int) -> Value:
        operand = self.operands[index]
        return operand if index in self.invariant and operand.is_constant else builder.input(operand.name, operand.type)

    def _trip_count(self) -> int:
        """The condition is elementwise, so it is folded for every step at once."""
        builder, steps = Builder(), np.arange(limits.OPERATORS + 1)
        varying = {self.condition.inputs[index] for index in self.counters}
        for operator in self.condition.operators:
            if not varying.isdisjoint(operator.operands):
                require(operator.kind in {"ADD", "SUB", *COMPARISONS, *LOGICAL}, NO_TRIP_COUNT)
                varying.update(operator.outputs)
        (goes_on,) = self.layer.scope.nested(builder).call(self.condition, self.at_step(builder, steps))
        require(goes_on.is_constant and goes_on.type.size in (1, steps.size), NO_TRIP_COUNT)
        require(not goes_on.array.all(), f"it has more than {limits.OPERATORS:,} steps; use a shorter sequence")
        return int(goes_on.array.argmin())


class Probe:
    """Recognizes reads and writes of one step, from what the body's indices are at the first two."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.scopes = loop, [self._lowered_at(loop, step) for step in (0, 1)]
        self.irregular: set[FileTensor] = set()
        varying = {loop.body.inputs[index] for index in loop.counters}
        for operator in loop.body.operators:
            if not varying.isdisjoint(operator.operands):
                varying.update(operator.outputs)
                plain = operator.kind in AFFINE and not operator.options.get("fused_activation_function")
                if not plain or not self.irregular.isdisjoint(operator.operands):
                    self.irregular.update(operator.outputs)

    @staticmethod
    def _lowered_at(loop: Loop, step: int) -> Scope:
        builder = Builder()
        scope = loop.layer.scope.nested(builder)
        scope.call(loop.body, loop.at_step(builder, step))
        return scope

    def line(self, tensor: FileTensor) -> list[list[int]] | None:
        """An index at steps 0 and 1, if it moves evenly."""
        values = [scope.value(tensor) for scope in self.scopes]
        if tensor in self.irregular or not all(value.is_constant for value in values):
            return None
        return [value.array.ravel().tolist() for value in values]

    def read(self, operator: FileOperator) -> tuple[int, int, int] | None:
        """The operand whose first axis the operator walks along, where it starts, and its step."""
        if operator.kind not in ("GATHER", tensor_lists.GET_ITEM) or any(operator.options.values()):
            return None
        source, position = operator.operands[:2]
        index, line = self.loop.positions.get(source, -1), self.line(position)
        if index not in self.loop.invariant or not line or self.scopes[0].value(position).type.rank:
            return None
        (start,), (second,) = line
        last = start + (second - start) * (self.loop.length - 1)
        inside = min(start, last) >= 0 and max(start, last) < self.loop.operands[index].type.shape[0]
        return (index, start, second - start) if inside and second != start else None

    def write(self, index: int) -> FileTensor | None:
        """The piece that step `i` puts at place `i` of an operand with one place a step."""
        loop = self.loop
        target, writer = loop.body.inputs[index], loop.producers.get(loop.body.outputs[index])
        shape = loop.operands[index].type.shape
        if not writer or shape[:1] != (loop.length,) or len(writer.operands) != 3:
            return None
        if writer.kind == tensor_lists.SET_ITEM:
            items, position, item = writer.operands
            return item if items is target and self.line(position) == [[0], [1]] else None
        first, piece, last = writer.operands

        def starts_at(tensor: FileTensor, places: tuple[int, int]) -> bool:
            return self.line(tensor) == [[place] + [0] * (len(shape) - 1) for place in places]

        def has_rows(tensor: FileTensor, counts: tuple[int, int]) -> bool:
            return [scope.value(tensor).type.shape for scope in self.scopes] == [(n, *shape[1:]) for n in counts]

        def is_cut(tensor: FileTensor, places: tuple[int, int], counts: tuple[int, int]) -> bool:
            cut = loop.producers.get(tensor)
            if not cut or cut.kind != "SLICE" or cut.operands[0] is not target or not self.line(cut.operands[2]):
                return False
            return starts_at(cut.operands[1], places) and has_rows(tensor, counts)

        if writer.kind == "DYNAMIC_UPDATE_SLICE":
            fits = first is target and starts_at(last, (0, 1))
        else:
            joins = writer.kind == "CONCATENATION" and not any(writer.options.values())
            fits = joins and is_cut(first, (0, 0), (0, 1)) and is_cut(last, (1, 2), (shape[0] - 1, shape[0] - 2))
        alike = fits and self.scopes[0].value(piece).type.same_elements(loop.operands[index].type)
        return piece if alike and has_rows(piece, (1, 1)) else None
