"""Chooses the scale and the zero point of each float tensor, from what it holds on samples."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Conv, Dense, Elementwise, Pad, Softmax
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.compression.layers import quick_to_run
from tinycc.compression.precision import Families, computed_floats, is_float, shares_scale, ties
from tinycc.compression.ranges import Histogram, Span, finite
from tinycc.compression.tracing import watch
from tinycc.data.dataset import Sample
from tinycc.passes.integer_layers import fixed_quantization, only_selects, signed
from tinycc.passes.matching import CONVERT
from tinycc.progress import Progress, tracked

INT16_HEADROOM = 2
LARGEST_MULTIPLIER = 16
"""Past this, rescaling a layer's sums could overflow."""
SPARE_STEPS = (-1.5, 1.5)
"""How many steps a sample may lie outside a fixed range, as a probability of exactly 1 does."""


class Calibration:
    """The range of each family of tensors (see `Families`), and from that the type of each tensor."""

    def __init__(
        self, graph: Graph, dtype: DType, runs: Sequence[Sample], progress: Progress, pinned: Mapping[Node, DType]
    ) -> None:
        """`pinned` holds the types that the user has chosen for some layers."""
        self.graph, self.dtype, self.families = graph, dtype, Families(graph, dtype)
        self.pinned = {node: x for node, x in pinned.items() if is_float(node.output)}
        # Results that share a scale take the widest of their types.
        narrowest_first = sorted(self.pinned.items(), key=lambda pin: pin[1].itemsize)
        self.pinned_families = {self.families[node.output]: x for node, x in narrowest_first}
        self._runs, self._progress = runs, progress
        self._spans: defaultdict[Value, Span] = defaultdict(Span)
        self._visit("Finding ranges", self._include)
        for value, constant in _stored_constants(graph):
            self._include(self.families[value], constant)
        self._whole_spans = dict(self._spans)
        if dtype == DType.INT8:
            self._narrow()
        self._best_spans = dict(self._spans)
        self.widened = {family: x for family, x in self.pinned_families.items() if x != self.families.dtype(family)}
        self._settle()

    def with_widened(self, widened: Mapping[Value, DType]) -> "Calibration":
        """The same, with these families in int16 or float. They are not clipped."""
        other = copy(self)
        other.widened = {**widened, **self.widened}
        other._settle()
        return other

    def widened_dtype(self, value: Value) -> DType | None:
        return self.widened.get(self.families[value])

    def type_of(self, value: Value, dtype: DType | None = None) -> TensorType:
        """The type that a float tensor should have, or the best one with elements of `dtype`."""
        family, dtype = self.families[value], dtype or self.widened_dtype(value) or self.families.dtype(value)
        if dtype.is_float:
            return value.type
        span = self._spans[family].times(INT16_HEADROOM if dtype == DType.INT16 else 1)
        return TensorType(value.type.shape, dtype, self._fixed.get((family, dtype)) or span.quantization(dtype))

    def _settle(self) -> None:
        whole = {family: span for family, span in self._whole_spans.items() if family in self.widened}
        self._spans = defaultdict(Span, self._best_spans | whole)
        self._fixed = self._fixed_quantizations()
        self._bound_multipliers()

    def _visit(self, step: str, see: Callable[[Value, Array], None]) -> None:
        """Show each family the numbers that enter it."""

        def show(values: Sequence[Value], arrays: Sample) -> None:
            for value, array in zip(values, arrays, strict=True):
                if is_float(value):
                    see(self.families[value], array)

        def show_results(node: Node, operands: Sample, results: Sample) -> None:
            if not shares_scale(node):
                show(node.outputs, results)

        for run in self._runs:
            show(self.graph.sources, run)
        watch(quick_to_run(self.graph), tracked(self._runs, step, self._progress), show_results)

    def _include(self, family: Value, array: Array) -> None:
        self._spans[family] = self._spans[family].including(array)

    def _narrow(self) -> None:
        """Give each int8 family the range with the least error. Ports, softmax logits and tables are never clipped."""
        graph = self.graph
        logits = [node.inputs[0] for node in graph.all_nodes() if isinstance(node.op, Softmax)]
        tables = [value for value, _ in _stored_constants(graph)]
        spared = {self.families[value] for value in (*graph.sources, *graph.results, *logits, *tables)}
        histograms = {
            family: Histogram(span)
            for family, span in self._spans.items()
            if family not in spared and self.families.dtype(family) == DType.INT8 and span.high > span.low
        }

        def count(family: Value, array: Array) -> None:
            if family in histograms:
                histograms[family].add(array)

        self._visit("Narrowing ranges", count)
        readers = self._readers()
        for family, histogram in histograms.items():
            self._spans[family] = histogram.best_span(partial(_response, readers[family]))

    def _readers(self) -> defaultdict[Value, list[Node]]:
        """The nodes through which numbers leave each family, or are mixed within it."""
        readers = defaultdict(list)
        for node in self.graph.all_nodes():
            if not only_selects(node.op):
                for value in computed_floats(node.inputs):
                    readers[self.families[value]].append(node)
        return readers

    def _fixed_quantizations(self) -> dict[tuple[Value, DType], Quantization]:
        """Scales that the arithmetic dictates, or that the model has already, where they cover the whole family."""
        fixed = {}
        for node in self.graph.all_nodes():
            for value, type in _suggested_types(node):
                if type.quant and is_float(value):
                    family = self.families[value]
                    least, greatest = (np.add(type.dtype.bounds, SPARE_STEPS) - type.zero_point) * type.scale
                    if least <= self._spans[family].low and self._spans[family].high <= greatest:
                        fixed[family, type.dtype] = type.quant
        return fixed

    def _bound_multipliers(self) -> None:
        """A layer that was all but silent on the samples gets a scale in which other sums still saturate rightly."""
        for node in self.graph.all_nodes():
            if not isinstance(node.op, Conv | Dense) or not is_float(node.output):
                continue
            result, weights = self.type_of(node.output), node.inputs[1].type.quant
            is_narrowed = result.dtype == DType.INT8 and not self.widened_dtype(node.inputs[0])
            x = self.type_of(node.inputs[0], self.pinned.get(node) or (DType.INT8 if is_narrowed else None))
            if weights and x.quant and result.quant:
                excess = x.scale * max(weights.scales) / result.scale / LARGEST_MULTIPLIER
                family = self.families[node.output]
                self._spans[family] = self._spans[family].times(max(excess, 1))


def _stored_constants(graph: Graph) -> Iterator[tuple[Value, Array]]:
    """Tables, starting values and borders, each with a tensor in whose scale it is stored."""
    for values in ties(graph):
        if computed := computed_floats(values):
            yield from ((computed[0], value.array) for value in values if value.is_constant and is_float(value))
    for node in graph.all_nodes():
        if isinstance(node.op, Pad) and is_float(node.output) and node.op.fill:
            yield node.output, np.array(node.op.fill)


def _suggested_types(node: Node) -> list[tuple[Value, TensorType]]:
    if node.op == CONVERT:
        return [(node.output, signed(node.inputs[0].type)), (node.inputs[0], signed(node.output.type))]
    return [(node.output, TensorType((), x, fixed_quantization(node.op, x))) for x in (DType.INT8, DType.INT16)]


def _response(readers: Sequence[Node], numbers: Array) -> Array:
    """What the model makes of a family's numbers, if one activation function alone reads them. Else, themselves."""
    match readers:
        case [Node(op=Elementwise(), inputs=[_]) as activation] if is_float(activation.output):
            return finite(evaluate(activation, [numbers])[0]).astype(np.float64)
    return numbers
