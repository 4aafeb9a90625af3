"""Functions of one 8-bit value become tables."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Elementwise, Lookup, Operator, Reshape
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.rewrite import Replacement, Rewriter, recompute, rule
from tinycc.compiler.types import Array, DType
from tinycc.passes.matching import reshaped

_BYTES = np.arange(256, dtype=np.uint8)
_INDEX_TYPES = (DType.INT8, DType.UINT8)


class _Function(NamedTuple):
    """A value as a table indexed by the byte of `argument`, and the most operators between the two."""

    argument: Value
    table: Array
    depth: int

    @classmethod
    def identity(cls, value: Value) -> "_Function":
        return cls(value, _BYTES.view(value.type.dtype.numpy), 0)


def _compose(node: Node, known: dict[Value, _Function], stored: Collection[Value]) -> _Function | None:
    """The result of `node` as a function of one value. Those in `stored` exist anyway, so chains start anew there."""
    operands = node.inputs[:1] if isinstance(node.op, Lookup) else node.inputs
    functions, inputs, arrays = [], [], []
    for x in operands:
        if x.is_constant and (x.array == x.array.flat[0]).all():
            arrays.append(np.full(256, x.array.flat[0]))
        elif (
            not x.is_constant
            and x.type.shape == node.output.type.shape
            and (x in known or x.type.dtype in _INDEX_TYPES)
        ):
            starts = x not in known or (x in stored and x.type.dtype in _INDEX_TYPES)
            functions.append(_Function.identity(x) if starts else known[x])
            arrays.append(functions[-1].table)
        else:
            return None
        inputs.append(Value(x.name, x.type.with_shape((256,))))
    if len({function.argument for function in functions}) != 1:
        return None
    rest = node.inputs[len(operands) :]
    on_bytes = Node(node.op, (*inputs, *rest), (reshaped(node.output, (256,)),))
    (table,) = evaluate(on_bytes, [*arrays, *(value.array for value in rest)])
    return _Function(functions[0].argument, table, 1 + max(function.depth for function in functions))


def _functions(graph: Graph, stored: Collection[Value]) -> dict[Value, _Function]:
    known: dict[Value, _Function] = {}
    for node in graph.nodes:
        if isinstance(node.op, Elementwise | Lookup) and (function := _compose(node, known, stored)):
            known[node.output] = function
    return known


def _is_cheaper_as_it_is(node: Node) -> bool:
    """Whether a lone operator is a table already, has a wide result, or only moves a zero point and clamps."""
    if not isinstance(node.op, Elementwise) or node.output.type.dtype.itemsize > 1:
        return True
    return node.op.function == "convert" and node.inputs[0].type.scale == node.output.type.scale


@dataclass(frozen=True)
class BuildLookupTables(Pass):
    """Elementwise operators that depend on one 8-bit value and on scalars become one `Lookup`, by evaluating them."""

    name = "build-lookup-tables"

    def run(self, graph: Graph) -> Graph:
        if not (known := _functions(graph, ())):
            return graph
        stored = {*graph.results, *(x for node in graph.nodes if node.output not in known for x in node.inputs)}
        known = _functions(graph, stored)

        @rule(Elementwise, Lookup)
        def look_up(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
            if not (function := known.pop(node.output, None)):
                return None
            argument, table, depth = function
            if table.dtype == argument.type.dtype.numpy and table.tobytes() == _BYTES.tobytes():
                return recompute(node, Reshape(argument.type.shape), argument)
            if depth == 1 and _is_cheaper_as_it_is(node):
                return None
            return recompute(node, Lookup(), argument, Value.constant(table, node.name, node.output.type.quant))

        return Rewriter(graph, [look_up]).sweep()
