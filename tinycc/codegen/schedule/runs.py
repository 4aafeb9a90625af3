"""Finds the layers that can be fused with a given last layer, and simulates them at a few heights of band."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinycc.codegen.schedule.costs import BandSizes
from tinycc.codegen.schedule.layers import Layer, Network, round_up
from tinycc.codegen.schedule.streaming import Stream

LONGEST_GROUP = 24
BAND_PIXELS = (1, 12, 48, 192)
MOST_BANDS = 128
"""Of one layer: each is an entry of a table in flash."""
SMALLEST_BAND_BYTES = 64
YIELD_COST = 1_000_000
"""What one step of a yielding model should stay under: a few milliseconds."""


@dataclass(frozen=True)
class Run:
    """Those layers, simulated at one height of band. Lists go backwards from the last layer, the *sink*."""

    layers: list[Layer]
    bands: list[int]
    sizes: list[BandSizes]
    stream: Stream
    slides: list[int]
    slid_bytes: list[int]
    """How often, and with how many bytes in all, the rows in each layer's line buffer move to its start."""


def runs_ending_at(network: Network, last: int, yielding: bool, cores: int) -> Iterator[Run]:
    """The layer alone, then fused in ever taller bands."""
    layers = _fusable(network.layers, last)
    sink = layers[0]
    tried: list[list[int]] = []
    whole = [_longest_band(sink, yielding)]
    heights = [_bands(layers, pixels * cores, yielding, cores) for pixels in BAND_PIXELS]
    if cores > 1:  # For the least RAM, in bands that are too low to share.
        heights.insert(0, _bands(layers, 1, yielding, 1))
    for members, bands in [([sink], whole), *((layers, bands) for bands in heights)]:
        if bands in tried or (tried[1:] and all(new < 2 * old for new, old in zip(bands, tried[-1], strict=True))):
            continue
        tried.append(bands)
        yield _simulate(members, bands)


def _simulate(members: list[Layer], bands: list[int]) -> Run:
    stream = Stream(members[::-1], bands[::-1])
    sizes: dict[Layer, list[int]] = {layer: [] for layer in members}
    slid: dict[Layer, list[int]] = {layer: [] for layer in members}
    for layer, row, rows, needed_from in stream.calls:
        sizes[layer].append(rows)
        if 0 < needed_from < row * layer.row_bytes:
            slid[layer].append(row * layer.row_bytes - needed_from)
    counts = [tuple(sorted(Counter(rows).items())) for rows in sizes.values()]
    return Run(members, bands, counts, stream, list(map(len, slid.values())), list(map(sum, slid.values())))


def _fusable(layers: Sequence[Layer], last: int) -> list[Layer]:
    """The layer, then those before it whose results can stream towards it and are needed nowhere later."""
    sink = layers[last]
    read = [operand.tensor.nbytes for operand in sink.operands if operand.tensor]
    if sink.rows == 1 or sum(read) <= sink.results[0].nbytes:  # Fusing would save no RAM.
        return [sink]
    run, state = [sink], sink.results[0].root if sink.results[0].root.is_state else None
    for index in range(last - 1, max(last - LONGEST_GROUP, -1), -1):
        layer, tensor = layers[index], layers[index].results[0]
        if layer.rows == 1 or layer.accumulates or not tensor.stands_alone or not index < tensor.last <= last:
            break
        if state and any(x.tensor and x.tensor.root is state for x in layer.operands):
            break  # Bands would overwrite the old state while it is still read.
        run.append(layer)
    return run


def _bands(layers: Sequence[Layer], pixels: int, yielding: bool, cores: int) -> list[int]:
    bands = []
    for layer in layers:
        value = layer.operands[0].value if layer.accumulates else layer.node.output
        row_bytes = value.type.nbytes // layer.rows
        row_pixels = math.prod(value.type.shape[:-1]) / layer.rows
        wanted = max(pixels / row_pixels, layer.rows / MOST_BANDS, SMALLEST_BAND_BYTES / row_bytes)
        band, multiple = math.ceil(wanted), max(kernel.row_multiple for kernel, *_ in layer.kernels)
        each = math.ceil(band / cores)
        each = round_up(each, multiple) if 2 * each >= multiple else each
        bands.append(min(each * cores, _longest_band(layer, yielding)))
    if len(layers) > 1 and layers[0].accumulates:  # It takes what the layer before it makes at a time.
        bands[0] = math.ceil(bands[1] * layers[1].row_bytes / layers[0].operands[0].row_bytes)
    return bands


def _longest_band(layer: Layer, yielding: bool) -> int:
    if layer.receives_input:
        return 1
    if not yielding or layer.accumulates:
        return layer.rows
    cost = min(kernel.cost(layer.rows) for kernel, *_ in layer.kernels)
    return min(max(int(layer.rows * YIELD_COST / (cost + 1)), 1), layer.rows)
