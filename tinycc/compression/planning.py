"""Chooses what each layer loses, by the harm that it does the outputs and the cost that it saves."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from tinycc.compiler.graph import Node, Value
from tinycc.compiler.types import Array
from tinycc.compression.cuts import ChannelCut, Cut, Cuts, LayerCut
from tinycc.compression.grids import may_be_coarse
from tinycc.compression.layers import WeightedLayer
from tinycc.compression.low_rank import can_factor, components
from tinycc.compression.options import CHANNELS, LOW_RANK
from tinycc.compression.sensitivity import Sensitivity
from tinycc.compression.sparsity import without_channels
from tinycc.compression.trade_offs import Setting, descend
from tinycc.errors import TinyccError
from tinycc.passes.dead_channels import KERNEL_CHANNELS, Bundle, find_bundles
from tinycc.passes.matching import groups
from tinycc.progress import tracked

INT4 = "int4"
"""A kind of cut, beside the pruning patterns."""
TRIAL_SHARES = np.array([0.25, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98])
MOST_WIDTHS, MEASURED_WIDTHS = 16, 5
"""How many numbers of channels, or ranks, a layer may have; and of how many the error is measured."""


class CutCosts(Protocol):
    def layer(
        self, layer: WeightedLayer, cut: LayerCut, inputs: int | None = None, outputs: int | None = None
    ) -> float:
        """After the cut, or with only so many channels."""

    def other(self, node: Node) -> float:
        """Of a node that has no weights."""


class WeightCounts:
    def layer(
        self, layer: WeightedLayer, cut: LayerCut, inputs: int | None = None, outputs: int | None = None
    ) -> float:
        channels, *_, depth = layer.weights.type.shape
        length, channels = layer.size / channels * (inputs or depth) / depth, outputs or channels
        # A layer that loses every weight keeps a trace of a cost, as shares of it are taken.
        return max(cut.rank * (length + channels) if cut.rank else length * channels * (1 - cut.zeros), 1e-9)

    def other(self, node: Node) -> float:
        return 0


@dataclass(frozen=True, eq=False)
class Planner:
    """`kinds` holds pruning patterns, and perhaps `INT4`."""

    sensitivity: Sensitivity
    costs: CutCosts
    kinds: Collection[str]

    def path(self) -> Iterator[tuple[Cuts, float]]:
        """Ever deeper cuts, each with the share of the cost that is left."""
        layers, bundles = list(self.sensitivity.layers.values()), find_bundles(self.sensitivity.graph)
        weighing = tracked(range(len(layers)), "Weighing each layer", self.sensitivity.progress)
        knobs = [self._layer_settings(index, layers[index]) for index in weighing]
        if CHANNELS in self.kinds:
            knobs += [self._channel_settings(index, bundle) for index, bundle in enumerate(bundles) if bundle.readers]
        chosen, whole = dict[int, Cut](), sum(self._uncut.values())
        for turn in descend(self._uncut, knobs):
            chosen[turn.knob] = turn.change
            yield Cuts.of(list(chosen.values()), turn.harm), turn.cost / whole

    @cached_property
    def _uncut(self) -> dict[Hashable, float]:
        layers, graph = self.sensitivity.layers, self.sensitivity.graph
        costs: dict[Hashable, float] = {node: self.costs.other(node) for node in graph.nodes if node not in layers}
        return costs | {node: self.costs.layer(layer, LayerCut(0)) for node, layer in layers.items()}

    def _layer_settings(self, index: int, layer: WeightedLayer) -> list[Setting[Cut]]:
        sensitivity, node = self.sensitivity, layer.node
        errors = {LayerCut(index): 0.0}
        if set(self.kinds) - {CHANNELS, LOW_RANK, INT4}:  # The other patterns all leave zeros.
            errors |= {LayerCut(index, zeros=x): sensitivity.error_with_zeros(node, x) for x in self._shares()}
        if LOW_RANK in self.kinds and node in sensitivity.graph.nodes and can_factor(node):
            variances, _ = components(sensitivity.problems[node])
            length = layer.size // len(variances)
            ranks = [x for x in _widths(len(variances)) if x * (length + len(variances)) < layer.size]
            errors |= {LayerCut(index, rank=rank): variances[rank:].sum() for rank in ranks}
        if INT4 in self.kinds and may_be_coarse(layer) and node.name not in sensitivity.compression.pinned:
            # Fewer weights make fewer rounding errors, but also have fewer others to make up for them.
            rounding = sensitivity.error_in_int4(node)
            errors |= {x._replace(int4=True): error + rounding * (1 - x.zeros) ** 0.5 for x, error in errors.items()}
        return [
            Setting(cut, error * sensitivity.gains[node], {node: self.costs.layer(layer, cut) / self._uncut[node]})
            for cut, error in errors.items()
        ]

    def _shares(self) -> list[float]:
        compression = self.sensitivity.compression
        shares = np.unique(np.minimum(TRIAL_SHARES, compression.largest_share)).tolist()
        return [*shares, 1.0] if compression.share > shares[-1] else list(shares)

    def _channel_settings(self, index: int, bundle: Bundle) -> list[Setting[Cut]]:
        sensitivity, channels = self.sensitivity, bundle.channels
        worths = sum(sensitivity.gains[x] * sensitivity.channel_variances(x, channels) for x in bundle.readers)
        order = np.argsort(worths, kind="stable")
        counts = [channels - width for width in (channels, *_widths(channels))]

        def harm(removed: Array) -> float:
            selectors = {x: without_channels(sensitivity.layers[x], channels, removed) for x in bundle.readers}
            return sum(sensitivity.gains[x] * sensitivity.error(x, select) for x, select in selectors.items())

        # The other channels make up for much of what goes. That is measured a few times, and interpolated.
        measured = sorted({*counts[:: -(-len(counts) // MEASURED_WIDTHS)], counts[-1]})
        lost = np.cumsum([0, *np.sort(worths)])
        harms = np.interp(lost[counts], lost[measured], [0, *(harm(order[:count]) for count in measured[1:])])
        return [
            Setting(ChannelCut(index, tuple(order[:count].tolist())), each, self._left(bundle, 1 - count / channels))
            for count, each in zip(counts, harms.tolist(), strict=True)
        ]

    def _left(self, bundle: Bundle, share: float) -> dict[Hashable, float]:
        """Of the cost of each node that reads or makes the bundle, when it keeps that share of its channels."""
        layers, left = self.sensitivity.layers, dict[Hashable, float]()
        for node in [*bundle.readers, *(self._producers[value] for value in bundle.values)]:
            left[node] = share
            if node in layers and groups(node) == 1:
                outputs, *_, inputs = (round(share * length) for length in layers[node].weights.type.shape)
                sizes = inputs * (node in bundle.readers), outputs * (node.output in bundle.values)
                left[node] = self.costs.layer(layers[node], LayerCut(0), *sizes) / self._uncut[node]
        return left

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return self.sensitivity.graph.producers()


def _widths(channels: int) -> Sequence[int]:
    """Fewer channels, from the most down. The kernels are fastest on multiples of 4."""
    unit = KERNEL_CHANNELS if channels % KERNEL_CHANNELS == 0 else 1
    step = unit * -(-channels // (unit * MOST_WIDTHS))
    return range((channels - 1) // step * step, 0, -step)


def cuts_for_share(sensitivity: Sensitivity) -> Cuts:
    """Those that remove the share of the weights that `--prune` asks for, by its pattern."""
    share, pattern = sensitivity.compression.share, sensitivity.compression.prune_pattern
    layers, before, left = list(sensitivity.layers.values()), Cuts(), 1.0
    for cuts, left in Planner(sensitivity, WeightCounts(), [pattern]).path():
        if (excess := 1 - left - share) < -1e-9:
            before = cuts
        elif pattern in (CHANNELS, LOW_RANK):
            return cuts
        else:
            (last,) = set(cuts.layers) - set(before.layers)
            exact = last._replace(zeros=last.zeros - excess * sum(x.size for x in layers) / layers[last.layer].size)
            return Cuts(tuple(exact if cut == last else cut for cut in cuts.layers))
    raise TinyccError(
        f"--prune-pattern {pattern} removes at most {1 - left:.0%} of this model's weights; "
        "lower --prune, or choose another pattern"
    )
