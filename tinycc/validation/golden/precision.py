"""How closely two right runs of a model must agree, on different targets or in different releases."""

from collections import defaultdict
from collections.abc import Mapping, Set
from enum import IntEnum

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import Array, TensorType
from tinycc.validation.verify import rounds_floats

TOLERANCE = 1e-4
"""Of a float tensor's magnitude. Targets add in different orders, and some fuse the multiply."""
ROUNDED_TOLERANCE = 0.05


class Precision(IntEnum):
    EXACT = 0
    FLOAT = 1
    ROUNDED = 2
    """It depends on floats that were rounded to integers, any of which may have gone the other way."""

    def allowance(self, type: TensorType, magnitude: float, tolerance: float) -> float:
        """How far an element may be off, where elements are of that magnitude. Indices and flags never may."""
        if self == Precision.ROUNDED and (type.quant or type.dtype.is_float):
            return max(tolerance, ROUNDED_TOLERANCE) * magnitude + bool(type.quant)
        return tolerance * magnitude if type.dtype.is_float else 0.0


def precisions(graph: Graph) -> defaultdict[Value, Precision]:
    found: defaultdict[Value, Precision] = defaultdict(lambda: Precision.EXACT)
    for _ in Precision:  # Each round carries a lower precision through the states.
        for node in graph.nodes:
            given = max((found[value] for value in node.inputs), default=Precision.EXACT)
            found |= {value: _precision(node, value, given) for value in node.outputs}
        carried = max((found[state.update] for state in graph.states), default=Precision.EXACT)
        if all(found[state.value] == carried for state in graph.states):
            break
        found |= {state.value: carried for state in graph.states}
    return found


def after_unseen_rounding(graph: Graph, precision: Mapping[Value, Precision], seen: Set[Value]) -> set[Value]:
    """What is computed from integers that were rounded from inexact floats, when no copy of those is in `seen`."""
    rounded: set[Value] = set()
    after: set[Value] = set()
    for node in graph.nodes:
        reads_rounded, copies = not rounded.isdisjoint(node.inputs), isinstance(node.op, Movement)
        if (reads_rounded and not copies) or not after.isdisjoint(node.inputs):
            after.update(node.outputs)
        inexact = any(value.type.dtype.is_float and precision[value] for value in node.inputs)
        if not node.output.type.dtype.is_float and (inexact or _is_approximate(node) or (reads_rounded and copies)):
            rounded.update(value for value in node.outputs if value not in seen)
    return after


def output_allowances(graph: Graph, outputs: list[Array], tolerance: float = TOLERANCE) -> list[float]:
    """For each output of the graph that was built, given its values over all samples."""
    precision = precisions(graph)
    return [
        precision[value].allowance(value.type, float(np.abs(centred(array, value.type)).max(initial=0)), tolerance)
        for value, array in zip(graph.outputs, outputs, strict=True)
    ]


def centred(array: Array, type: TensorType) -> Array:
    """Flat, less the zero point, so that int8 and uint8 forms agree. What is not finite counts as 0."""
    if type.dtype.is_float:
        return np.nan_to_num(np.ravel(array).astype(np.float64), posinf=0, neginf=0)
    return np.asarray(np.ravel(array).astype(np.int64) - type.zero_point, "<i8")


def _is_approximate(node: Node) -> bool:
    return any(value.type.quant for value in node.outputs) and rounds_floats(node)


def _precision(node: Node, result: Value, given: Precision) -> Precision:
    if not result.type.dtype.is_float:
        return Precision.ROUNDED if given or _is_approximate(node) else Precision.EXACT
    copies = isinstance(node.op, Movement) or (isinstance(node.op, Elementwise) and node.op.function == "convert")
    return given if copies else max(given, Precision.FLOAT)
