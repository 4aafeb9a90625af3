"""Keeps more bits in the weights and tensors whose rounding is measured to harm the outputs."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.types import Array, DType
from tinycc.compression.activations import ScaleByLayers, in_integers
from tinycc.compression.calibration import Calibration
from tinycc.compression.layers import quick_to_run, with_float_weights
from tinycc.compression.options import Compression
from tinycc.compression.outcome import Widened
from tinycc.compression.pins import ARITHMETIC
from tinycc.compression.precision import computed_floats, is_float
from tinycc.compression.sparing import Judge, LossyStep, Model
from tinycc.compression.tracing import outputs_of, replace_nodes
from tinycc.compression.weights import rounded_layers
from tinycc.data.dataset import Sample
from tinycc.data.heads import Labels
from tinycc.progress import Progress

TOLERATED_IN_WEIGHTS, TOLERATED_IN_ACTIVATIONS = 0.6, 0.8
"""Severities, as `Judge` gives them. They add as squares, so both together are just at the limit."""
ELEMENT_COST = 4
"""About what storing and rescaling one element costs on a chip, in MACs."""


def layers_that_need_float(judge: Judge, fitted: Graph, pinned: Collection[str], progress: Progress) -> list[Node]:
    """Those of the judge's float layers for which even 8 bits are too few, as when their inputs differ in units.

    What pruning or fewer bits cost in `fitted` was asked for, so it spares no layer. Nor are `pinned` ones spared.
    """
    graph = judge.reference
    if judge.severity(outputs_of(quick_to_run(fitted))) <= TOLERATED_IN_WEIGHTS:
        return []
    rounded = {
        node: with_float_weights(new)
        for node, new in rounded_layers(graph, Compression("weights")).items()
        if not node.inputs[1].type.quant and node.name not in pinned
    }

    def only_on(layers: Collection[Node]) -> Model:
        return outputs_of(replace_nodes(graph, {node: rounded[node] for node in layers}))

    costs = {node: _cost(node) for node in rounded}
    step = LossyStep(costs, lambda spared: only_on(rounded.keys() - set(spared)), only_on)
    return step.parts_to_spare(judge, TOLERATED_IN_WEIGHTS, progress)


def quantize_activations(
    graph: Graph, compression: Compression, runs: Sequence[Sample], labels: Labels | None, progress: Progress
) -> tuple[Graph, list[Widened]]:
    """The graph in integers, and the tensors that had to be wider than `compression` asks."""
    graph = _scaled_by_layers(graph, compression.pinned)
    dtype = DType.INT16 if compression.quantize == "int16x8" else DType.INT8
    pinned = {node: ARITHMETIC[x] for node in graph.all_nodes() if (x := compression.pinned.get(node.name))}
    calibration = Calibration(graph, dtype, runs, progress, pinned)
    widener = _Widener(calibration, compression.float_ports, Judge(quick_to_run(graph), runs, labels), progress)
    widened = widener.choose()
    return in_integers(calibration.with_widened(widened), compression.float_ports), widener.describe(widened)


def _scaled_by_layers(graph: Graph, pinned: Collection[str]) -> Graph:
    """Unless that would merge a pinned layer into another."""
    scaled = ScaleByLayers()(graph)
    merged = {node.name for node in graph.all_nodes()} - {node.name for node in scaled.all_nodes()}
    return scaled if merged.isdisjoint(pinned) else graph


class _Widener:
    """Chooses the families of tensors that are int16 in place of int8, and those that stay float."""

    def __init__(self, calibration: Calibration, float_ports: bool, judge: Judge, progress: Progress) -> None:
        self._calibration, self._float_ports, self._judge, self._progress = calibration, float_ports, judge, progress
        graph, families = calibration.graph, calibration.families
        self._costs = Counter[Value]()
        for node in graph.nodes:
            for value in computed_floats([*node.inputs, *node.outputs]):
                if value in graph.sources or value in graph.outputs or not families.dtype(value).is_float:
                    self._costs[families[value]] += _cost(node)
        for family in calibration.pinned_families:
            self._costs.pop(family, None)

    def choose(self) -> dict[Value, DType]:
        if self._judge.severity(self._model({})) <= TOLERATED_IN_ACTIVATIONS:
            return {}
        if self._calibration.dtype == DType.INT16:
            return self._widen({}, DType.INT16, DType.FLOAT32)
        # What even 16 bits cannot hold is found first, or it would hide what all the other tensors need.
        floats = self._widen(self._as(DType.INT16, self._costs), DType.INT16, DType.FLOAT32)
        return floats | self._widen(floats, DType.INT8, DType.INT16)

    def describe(self, widened: Mapping[Value, DType]) -> list[Widened]:
        """One entry for each port, and one for each family that has no port."""
        graph, families = self._calibration.graph, self._calibration.families
        described, rest = [], dict(widened)
        for port in computed_floats([] if self._float_ports else [*graph.inputs, *graph.outputs]):
            if dtype := widened.get(families[port]):
                described.append(Widened("input" if port in graph.inputs else "output", port.name, dtype.value))
                rest.pop(families[port], None)
        return described + [Widened("tensor", family.name, dtype.value) for family, dtype in rest.items()]

    def _widen(self, given: dict[Value, DType], narrow: DType, wide: DType) -> dict[Value, DType]:
        """The families that should be `wide` in place of `narrow`, while the others have the `given` types."""
        step = LossyStep(
            {family: cost for family, cost in self._costs.items() if given.get(family) != DType.FLOAT32},
            lambda spared: self._model(given | self._as(wide, spared)),
            lambda families: self._rounding(families, narrow),
        )
        return self._as(wide, step.parts_to_spare(self._judge, TOLERATED_IN_ACTIVATIONS, self._progress))

    def _as(self, dtype: DType, families: Collection[Value]) -> dict[Value, DType]:
        """A family that is float by rule, and has only its port in integers, is never given fewer bits."""
        usual = self._calibration.families.dtype
        return {family: DType.FLOAT32 if usual(family).is_float else dtype for family in families}

    def _model(self, widened: Mapping[Value, DType]) -> Model:
        graph = in_integers(self._calibration.with_widened(widened), self._float_ports)
        outputs, sources = outputs_of(graph), list(zip(self._calibration.graph.sources, graph.sources, strict=True))
        return lambda runs: outputs(
            [quantize(x, new.type) if is_float(old) else x for x, (old, new) in zip(run, sources, strict=True)]
            for run in runs
        )

    def _rounding(self, families: Collection[Value], dtype: DType) -> Model:
        """The float model, with only these families rounded to `dtype`."""
        calibration, chosen = self._calibration, set(families)

        def rounded(value: Value, tensor: Array) -> Array:
            if not is_float(value) or calibration.families[value] not in chosen:
                return tensor
            type = calibration.type_of(value, dtype)
            return dequantize(quantize(tensor, type), type)

        return outputs_of(self._judge.reference, rounded)


def _cost(node: Node) -> int:
    return node.macs + ELEMENT_COST * node.output.type.size
