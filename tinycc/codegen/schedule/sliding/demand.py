"""Works back from the outputs to the bands that one hop computes, and the bytes that it keeps from the hop before."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tinycc.codegen.schedule.layers import Layer, Tensor
from tinycc.codegen.schedule.sliding.motion import Motions


@dataclass
class Demand:
    bands: dict[Layer, list[range]] = field(default_factory=dict)
    held: dict[Tensor, range] = field(default_factory=dict)
    """The bytes of each tensor that a hop touches."""
    kept: dict[Tensor, range] = field(default_factory=dict)
    """Those among them that it moves there, and does not compute."""


def demand_of(motions: Motions) -> Demand:
    network, demand = motions.network, Demand()
    read: defaultdict[Tensor, list[range]] = defaultdict(list, {x: [range(x.nbytes)] for x in network.outputs})
    for layer in reversed(network.layers):
        result, size = layer.results[0], layer.row_bytes
        if layer.rows == 1 or layer.accumulates:
            bands = [range(layer.rows)] if any(span for x in layer.results for span in read[x]) else []
            demand.held |= {x: range(x.nbytes) for x in layer.results}
        else:
            wanted = [range(x.start // size, -(-x.stop // size)) for x in read[result] if x]
            bands = [_hull(wanted)]
            if layer in motions.kept_rows:
                kept, clean_end = motions.kept_rows[layer], motions.of_tensor[result].end // size
                head, old, tail = (_hull(wanted, x) for x in (range(kept.start), kept, range(kept.stop, layer.rows)))
                if old:  # The rows that later hops will keep must be computed, whether or not this one reads them.
                    demand.kept[result] = range(old.start * size, kept.stop * size)
                    tail = range(kept.stop, max(tail.stop, clean_end))
                bands = [head, tail]
            touched = _hull([*wanted, *bands])
            demand.held[result] = range(touched.start * size, touched.stop * size)
        demand.bands[layer] = [band for band in bands if band]
        for operand in layer.operands:
            if operand.tensor:
                read[operand.tensor] += (range(*operand.byte_span(x.start, len(x))) for x in demand.bands[layer])
    first, window = network.inputs[0], motions.window
    newest = range(first.nbytes - window.hop_bytes if window.lines == 1 else 0, first.nbytes)
    demand.held[first] = _hull([*read[first], newest])
    return demand


def _hull(ranges: Sequence[range], within: range | None = None) -> range:
    """The least range that covers them all, or their parts that lie `within` another."""
    if within is not None:
        ranges = [range(max(x.start, within.start), min(x.stop, within.stop)) for x in ranges]
    ranges = [x for x in ranges if x]
    return range(min(x.start for x in ranges), max(x.stop for x in ranges)) if ranges else range(0)
