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
    """A value that depends only on `argument`, and the most operators between the two."""

    argument: Value
    depth: int


def _operands(node: Node) -> tuple[Value, ...]:
    """Those that are read element by element."""
    return node.inputs[:1] if isinstance(node.op, Lookup) else node.inputs


def _functions(graph: Graph, stored: Collection[Value], by_structure: bool) -> dict[Value, _Function]:
    """The results that are functions of one byte. Bytes in `stored` exist anyway, so chains start anew there."""
    known: dict[Value, _Function] = {}

    def function_of(x: Value) -> _Function | None:
        starts = x.type.dtype in _INDEX_TYPES and (x not in known or x in stored)
        return _Function(x, 0) if starts else known.get(x)

    def varies(x: Value) -> bool:
        return not x.is_constant or bool(x.type.size > 1 if by_structure else (x.array != x.array.flat[0]).any())

    for node in graph.nodes:
        if not isinstance(node.op, Elementwise | Lookup):
            continue
        varying = list(filter(varies, _operands(node)))
        whole = [x for x in varying if not x.is_constant and x.type.shape == node.output.type.shape]
        functions = list(filter(None, map(function_of, whole)))
        if len(functions) == len(varying) and len({function.argument for function in functions}) == 1:
            known[node.output] = _Function(functions[0].argument, 1 + max(function.depth for function in functions))
    return known


def _tabulate(node: Node, argument: Value, tables: dict[Value, Array]) -> Array:
    """The result for each byte of `argument`, given the `tables` of the operands in between."""

    def column(x: Value) -> Array:
        if x.is_constant:
            return np.full(_BYTES.shape, x.array.flat[0])
        return _BYTES.view(x.type.dtype.numpy) if x is argument else tables[x]

    operands = _operands(node)
    rest = node.inputs[len(operands) :]
    inputs = [Value(x.name, x.type.with_shape(_BYTES.shape)) for x in operands]
    on_bytes = Node(node.op, (*inputs, *rest), (reshaped(node.output, _BYTES.shape),))
    return np.asarray(evaluate(on_bytes, [*map(column, operands), *(value.array for value in rest)])[0])


def _is_cheaper_as_it_is(node: Node, by_structure: bool) -> bool:
    """Whether a lone operator is a table already, has a wide result, or only moves a zero point and clamps."""
    if not isinstance(node.op, Elementwise) or node.output.type.dtype.itemsize > 1:
        return True
    return not by_structure and node.op.function == "convert" and node.inputs[0].type.scale == node.output.type.scale


@dataclass(frozen=True)
class BuildLookupTables(Pass):
    """Elementwise operators that depend on one 8-bit value and on scalars become one `Lookup`, by evaluating them."""

    name = "build-lookup-tables"

    by_structure: bool = False
    """Whether the same tables are made whatever the constants and the scales."""

    def run(self, graph: Graph) -> Graph:
        if not (known := _functions(graph, (), self.by_structure)):
            return graph
        stored = {*graph.results, *(x for node in graph.nodes if node.output not in known for x in node.inputs)}
        known = _functions(graph, stored, self.by_structure)
        tables: dict[Value, Array] = {}

        @rule(Elementwise, Lookup)
        def look_up(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
            if not (function := known.pop(node.output, None)):
                return None
            argument, depth = function
            table = tables[node.output] = _tabulate(node, argument, tables)
            is_identity = table.dtype == argument.type.dtype.numpy and table.tobytes() == _BYTES.tobytes()
            if is_identity and not self.by_structure:
                return recompute(node, Reshape(argument.type.shape), argument)
            if depth == 1 and _is_cheaper_as_it_is(node, self.by_structure):
                return None
            return recompute(node, Lookup(), argument, Value.constant(table, node.name, node.output.type.quant))

        return Rewriter(graph, [look_up]).sweep()
