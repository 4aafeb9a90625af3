"""WHILE with a constant trip count, as a `Scan`. One that uses its counters but to walk a sequence is unrolled."""

from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.operators import Scan
from tinycc.compiler.rewrite import without_dead_nodes
from tinycc.frontends.lowering import shapes
from tinycc.frontends.lowering.ordering import loop_body
from tinycc.frontends.tflite.loop_analysis import Loop, Probe
from tinycc.frontends.tflite.model_file import FileOperator, FileTensor
from tinycc.frontends.tflite.scope import view


def lower_loop(loop: Loop) -> list[Value]:
    if loop.length > 1 and (plan := _ScanPlan(loop)).is_possible:
        return plan.lower()
    results = loop.operands
    for _ in range(loop.length):
        results = loop.layer.scope.nested(loop.layer.builder).call(loop.body, results)
    return results


class _ScanPlan:
    def __init__(self, loop: Loop) -> None:
        self.loop, probe, positions = loop, Probe(loop), range(len(loop.operands))
        self.reads = {operator.outputs[0]: walk for operator in loop.body.operators if (walk := probe.read(operator))}
        self.stacks = {index: piece for index in positions if (piece := probe.write(index))}
        fixed = loop.invariant | loop.counters.keys() | self.stacks.keys()
        self.carried = [index for index in positions if index not in fixed]
        self.results = [*(loop.body.outputs[index] for index in self.carried), *self.stacks.values()]
        self.operators, self.used = self._needed()
        self.whole = [index for index in sorted(loop.invariant) if loop.body.inputs[index] in self.used]

    @property
    def is_possible(self) -> bool:
        return self.used.isdisjoint(self.loop.body.inputs[index] for index in (*self.loop.counters, *self.stacks))

    def lower(self) -> list[Value]:
        loop = self.loop
        sequences = {tensor: self._sequence(*walk) for tensor, walk in self.reads.items() if tensor in self.used}
        operands = [
            *(loop.operands[index] for index in self.carried),
            *sequences.values(),
            *(loop.operands[index] for index in self.whole if not loop.operands[index].is_constant),
        ]
        finals = {index: loop.counter(index, loop.length) for index in loop.counters}
        if self.results:
            scan = Scan(self._body(sequences), loop.length, len(self.carried), len(sequences))
            results = loop.layer.builder.apply_all(scan, *operands)
            finals.update(zip([*self.carried, *self.stacks], results, strict=True))
        return [finals.get(index, operand) for index, operand in enumerate(loop.operands)]

    def _needed(self) -> tuple[list[FileOperator], set[FileTensor]]:
        """The operators that are left once the scan reads and writes the sequences, and every tensor they read."""
        used, operators = set(self.results), []
        for operator in reversed(self.loop.body.operators):
            if any(tensor in used and tensor not in self.reads for tensor in operator.outputs):
                operators.append(operator)
                used.update(operator.operands)
        return operators[::-1], used

    def _sequence(self, index: int, start: int, step: int) -> Value:
        stop = start + step * self.loop.length
        walk = slice(start, stop if stop >= 0 else None, step)
        return shapes.index_axis(self.loop.layer.builder, self.loop.operands[index], 0, walk)

    def _body(self, sequences: dict[FileTensor, Value]) -> Graph:
        loop, builder = self.loop, loop_body(self.loop.layer.builder)
        scope = loop.layer.scope.nested(builder)
        for index in self.carried:
            scope.bind(loop.body.inputs[index], loop.stand_in(builder, index))
        for tensor, sequence in sequences.items():
            scope.bind(tensor, builder.input(tensor.name, sequence.type.with_shape(sequence.type.shape[1:])))
        for index in self.whole:
            scope.bind(loop.body.inputs[index], loop.stand_in(builder, index))
        scope.run(self.operators)
        types = [loop.operands[index].type for index in self.carried]
        types += [(stack := loop.operands[index].type).with_shape(stack.shape[1:]) for index in self.stacks]
        results = [view(builder, scope.value(tensor), type) for tensor, type in zip(self.results, types, strict=True)]
        return without_dead_nodes(builder.finish(*results))
