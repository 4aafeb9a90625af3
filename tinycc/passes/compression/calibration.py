"""Chooses the integer type, the scale and the zero point of each float tensor, from what it holds on samples."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, Pad, Pool, Reduce, Resize, Scan, Softmax
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.passes.compression.dataset import Sample
from tinycc.passes.compression.progress import Progress, tracked
from tinycc.passes.compression.tracing import all_nodes, watch
from tinycc.passes.integer_layers import fixed_quantization, only_selects, signed
from tinycc.passes.matching import CONVERT

Span = tuple[float, float]

BINS = 2048
CLIPPING_WEIGHT = 4
"""Large values matter more than their squares say: max pools pick them, and new data brings more of them."""
INT16_HEADROOM = 2
LARGEST_MULTIPLIER = 16
"""Past this, rescaling a layer's sums could overflow."""
WIDE_FUNCTIONS = ("square", "squared_difference", "sqrt", "rsqrt", "pow", "exp")
"""Their results span too many orders of magnitude for 8 bits."""


def is_float(value: Value) -> bool:
    return value.type.dtype == DType.FLOAT32


def spanning(span: Span, dtype: DType) -> Quantization:
    """Zero is always exact. int16 is symmetric."""
    low, high = min(span[0], 0), max(span[1], 0)
    if dtype == DType.INT16:
        return Quantization.per_tensor(max(-low, high, 1e-20) / 32767 if high > low else 1)
    scale = max(high - low, 1e-20) / 255 if high > low else 1
    return Quantization.per_tensor(scale, round(-128 - low / scale))


def shares_scale(node: Node) -> bool:
    """Whether the operator works on stored integers, so that its operands and its result need one scale."""
    if isinstance(node.op, Pool):
        return node.op.kind == "max" or not node.op.is_global(node.signature)
    return only_selects(node.op) or isinstance(node.op, Resize)


def _ties(graph: Graph) -> Iterator[Sequence[Value]]:
    yield from ((state.value, state.update) for state in graph.states)
    for node in all_nodes(graph):
        if isinstance(op := node.op, Scan):
            yield from zip(node.inputs, op.body.inputs, strict=True)
            yield from zip(node.outputs, op.body.outputs, strict=True)
            yield from zip(op.body.inputs[: op.carried], op.body.outputs, strict=False)
        elif shares_scale(node):
            yield (*node.inputs, node.output)


class Calibration:
    """Tensors that must share a scale form a family, which one of them stands for.

    Families are `dtype`, but int16 inside loops, where errors would add up from step to step, and around squares.
    """

    def __init__(self, graph: Graph, dtype: DType, runs: Sequence[Sample], progress: Progress) -> None:
        from networkx.utils import UnionFind

        self.graph, self.dtype = graph, dtype
        self._family = UnionFind()
        for values in _ties(graph):
            self._family.union(*(value for value in values if is_float(value) and not value.is_constant))
        self._wide = self._wide_families()
        self._spans: dict[Value, Span] = {}
        self._visit(runs, "Finding ranges", progress, self._widen)
        tables = self._add_constants()
        if dtype == DType.INT8:
            self._trim(runs, tables, progress)
        self._fixed = self._fixed_types()
        self._bound_multipliers()

    def type_of(self, value: Value, dtype: DType | None = None) -> TensorType:
        """The type that a float tensor should have, or the best one with elements of `dtype`."""
        family = self._family[value]
        dtype = dtype or (DType.INT16 if family in self._wide else self.dtype)
        low, high = self._spans.get(family, (0, 0))
        room = INT16_HEADROOM if dtype == DType.INT16 else 1
        quant = self._fixed.get((family, dtype)) or spanning((low * room, high * room), dtype)
        return TensorType(value.type.shape, dtype, quant)

    def _wide_families(self) -> set[Value]:
        outer, wide = set(self.graph.nodes), set[Value]()
        for node in all_nodes(self.graph):
            op, computed = node.op, [self._family[x] for x in node.inputs if not x.is_constant]
            function = op.function if isinstance(op, Elementwise) else None
            follows = (isinstance(op, Reduce) or function == "add") and wide.issuperset(computed)
            if node not in outer or function in WIDE_FUNCTIONS or follows:
                wide.update(self._family[value] for value in node.outputs)
        return wide

    def _visit(
        self, runs: Sequence[Sample], step: str, progress: Progress, see: Callable[[Value, Array], None]
    ) -> None:
        """Show each family the numbers that enter it."""

        def show(values: Sequence[Value], arrays: Sample) -> None:
            for value, array in zip(values, arrays, strict=True):
                if is_float(value):
                    see(self._family[value], _finite(array))

        for run in runs:
            show(self.graph.sources, run)
        watch(
            self.graph,
            tracked(runs, step, progress),
            lambda node, _, results: None if shares_scale(node) else show(node.outputs, results),
        )

    def _widen(self, family: Value, array: Array) -> None:
        low, high = self._spans.get(family, (0, 0))
        self._spans[family] = min(low, float(array.min())), max(high, float(array.max()))

    def _add_constants(self) -> list[Value]:
        """Tables, starting values and borders are stored in their family's scale. Returns those families."""
        families = []
        for values in _ties(self.graph):
            computed = [x for x in values if is_float(x) and not x.is_constant]
            for constant in (x for x in values if x.is_constant and is_float(x) and computed):
                self._widen(self._family[computed[0]], _finite(constant.array))
                families.append(computed[0])
        for node in all_nodes(self.graph):
            if isinstance(node.op, Pad) and is_float(node.output) and node.op.fill:
                self._widen(self._family[node.output], _finite(np.array(node.op.fill)))
                families.append(node.output)
        return families

    def _trim(self, runs: Sequence[Sample], tables: list[Value], progress: Progress) -> None:
        """Narrow each range to the one with the least error. Ports, logits and tables are never clipped."""
        logits = [node.inputs[0] for node in all_nodes(self.graph) if isinstance(node.op, Softmax)]
        spared = {self._family[x] for x in (*self.graph.sources, *self.graph.results, *logits, *tables)} | self._wide
        counts = {x: np.zeros(BINS) for x, (low, high) in self._spans.items() if x not in spared and high > low}

        def count(family: Value, array: Array) -> None:
            if family in counts:
                low, high = self._spans[family]
                bins = ((array[array != 0] - low) / (high - low) * BINS).astype(np.intp)
                counts[family] += np.bincount(bins.clip(0, BINS - 1), minlength=BINS)

        self._visit(runs, "Narrowing ranges", progress, count)
        self._spans |= {family: _least_error(self._spans[family], bins) for family, bins in counts.items()}

    def _fixed_types(self) -> dict[tuple[Value, DType], Quantization]:
        """Scales that the arithmetic dictates, or that the model has already, where they cover the whole family."""
        fixed = {}
        for node in all_nodes(self.graph):
            options = [
                (node.output, TensorType((), x, fixed_quantization(node.op, x))) for x in (DType.INT8, DType.INT16)
            ]
            if node.op == CONVERT:
                options = [(node.output, signed(node.inputs[0].type)), (node.inputs[0], signed(node.output.type))]
            for value, type in options:
                if type.quant and is_float(value):
                    least, greatest = (np.add(type.dtype.bounds, (-1.5, 1.5)) - type.zero_point) * type.scale
                    low, high = self._spans.get(self._family[value], (0, 0))
                    if least <= low and high <= greatest:
                        fixed[self._family[value], type.dtype] = type.quant
        return fixed

    def _bound_multipliers(self) -> None:
        """A layer that was all but silent on the samples gets a scale in which other sums still saturate rightly."""
        for node in all_nodes(self.graph):
            if isinstance(node.op, Conv | Dense) and is_float(node.output) and (quant := node.inputs[1].type.quant):
                result = self.type_of(node.output)
                x = self.type_of(node.inputs[0], DType.INT8 if result.dtype == DType.INT8 else None)
                if (factor := x.scale * max(quant.scales) / LARGEST_MULTIPLIER / result.scale) > 1:
                    family = self._family[node.output]
                    low, high = self._spans[family]
                    self._spans[family] = low * factor, high * factor


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


def _least_error(span: Span, counts: Array) -> Span:
    """Rounding errors shrink with the range, and clipping errors grow."""
    centres = span[0] + (np.arange(BINS) + 0.5) * (span[1] - span[0]) / BINS
    shares = np.geomspace(1, 1 / 16, 48)
    lows, highs = span[0] * shares[:, None], span[1] * shares[:, None]
    below, above = (np.maximum(beyond, 0) ** 2 @ counts for beyond in (lows - centres, centres - highs))
    errors = CLIPPING_WEIGHT * (below[:, None] + above) + counts.sum() * ((highs.T - lows) / 255) ** 2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low, 0]), float(highs[high, 0])
