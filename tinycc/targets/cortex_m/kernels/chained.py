"""int8 convolution on chains of four pixels. It packs no weights, so it needs little scratch however deep it is."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.build import Body, call, let, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Operand, Var, all_of
from tinycc.kernel.types import INT8
from tinycc.targets.cortex_m.driver import GROUP, PIXEL, Site, scratch_bytes
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.chained_tile import LOW_BYTE_OFFSET, PAIR, ChainTile, chain_function
from tinycc.targets.cortex_m.kernels.chains import CHAIN, FRACTION_BITS, MAGNITUDE_LIMIT, suits_chains
from tinycc.targets.cortex_m.requantizer import WORD_HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.tiling import ceil_divide

UNROLLS = (32, 6)
"""In quads of inputs. The shorter loop is for when flash is dear, and for single pixels."""
CACHED_WEIGHT_BYTES, FEW_PIXELS = 8 << 10, 100
"""Fewer weights stay in the cache, and with more pixels their one miss costs less than prefetching them each time."""


def chained_kernels(site: Site) -> Iterator[Kernel]:
    layer, pixels = site.layer, math.prod(site.layer.output_shape[:2])
    if not suits_chains(layer):
        return
    spare = MAGNITUDE_LIMIT - largest_magnitude(layer)
    line = line_epilogue(layer, FRACTION_BITS, has_word=True) if 128 * spare >= WORD_HEAD_STARTS else None
    if not (epilogue := line or exact_epilogue(layer)):
        return
    quads, stride = ceil_divide(layer.reduction, 4), _stride(site)
    tile = ChainTile(
        pixels=CHAIN,
        channels=site.group_channels,
        quads=quads,
        window_distance=stride or 8 * quads,
        pixel_bytes=len(layer.weights) * layer.output.dtype.itemsize,
        steps=epilogue.steps,
        fraction_bits=FRACTION_BITS if line else 0,
        unroll=UNROLLS[0],
        prefetches=site.core.prefetches and (layer.weights.size > CACHED_WEIGHT_BYTES or pixels < FEW_PIXELS),
    )
    weights = band.packed_constant("weights", INT8, layer.groups * tile.weight_bytes, lambda: _weights(site, epilogue))
    for unroll in UNROLLS if quads > 2 * UNROLLS[-1] else UNROLLS[:1]:
        yield _kernel(site, replace(tile, unroll=unroll), weights)


def _stride(site: Site) -> int:
    """The inputs from one window to the next, if each is a run of whole words in the padded input. Otherwise 0."""
    down, across, depth = site.image.down, site.image.across, site.image.depth
    is_column = across.length == across.outputs == 1 and not across.overhangs and down.dilation == 1
    if site.layer.groups > 1 or depth % 4 or not (is_column or site.image.is_pointwise):
        return 0
    return down.stride * depth


def _kernel(site: Site, tile: ChainTile, weights: Buffer) -> Kernel:
    """Scratch holds the links, and any windows that are copied: gathered ones lie in the upper halves of the links.

    One or two pixels that are left over go singly. Three make a chain with the pixel before them.
    """
    stride, channels, single = _stride(site), len(site.layer.weights), replace(tile, pixels=1, unroll=UNROLLS[-1])
    room_at = tile.link_bytes if stride else 4 * tile.quads
    scratch = scratch_bytes(room_at + (site.padded.room_bytes(CHAIN) if stride else 7 * 4 * tile.quads))
    room, windows, i = scratch + room_at, Var("windows", INT8.pointer()), Var("i")

    def multiply(each: ChainTile, x: Expr, first: Operand, chains: Operand = 1, group: Operand = 0) -> Body:
        own = (weights + group * tile.weight_bytes).span(chains * tile.weight_bytes)
        y = site.y + first * channels + group * tile.channels
        return call(chain_function(site.core, each), x, own, y, scratch, chains)

    def from_pixel(each: ChainTile) -> Body:
        if not stride:
            copy = site.windows.copy(site.x + GROUP * site.group_depth, PIXEL + i, room + i * tile.window_distance)
            return loop(GROUP, site.layer.groups, loop(i, each.pixels, copy), multiply(each, room, PIXEL, group=GROUP))
        if site.image.is_padded:
            return [site.padded.point(windows, PIXEL, each.pixels, room), multiply(each, windows, PIXEL)]
        return multiply(each, site.x + PIXEL * stride, PIXEL)

    chains, pixels = Var("chains"), site.pixels
    body: list[Body] = [let(chains, pixels // CHAIN)]
    if stride and not site.image.is_padded:
        body.append(multiply(tile, site.x, 0, chains))
    else:
        body.append(loop(PIXEL, chains * CHAIN, from_pixel(tile), step=CHAIN))
    if site.layer.output_shape[1] % CHAIN:
        steps_back = all_of(chains > 0, (pixels % CHAIN).equals(CHAIN - 1))
        singly = loop(PIXEL, pixels, from_pixel(single), start=chains * CHAIN)
        body.append(when(steps_back, let(PIXEL, pixels - CHAIN), from_pixel(tile), otherwise=singly))
    encoding = "SMLAD on chains of 4 pixels" + (", overlapping" if tile.overlaps else "")
    summary = "Multiplies the inputs of four pixels at a time by all the weights."
    return site.kernel("chained", encoding, summary, body, prefetches=tile.prefetches)


def _weights(site: Site, epilogue: Epilogue) -> Array:
    """SXTB16 takes a word's even bytes for one channel and its odd ones for the other, and meets inputs two apart."""
    layer, each = site.layer, site.group_channels
    within_group = np.minimum(np.arange(PAIR * ceil_divide(each, PAIR)), each - 1)
    tiles = (each * np.arange(layer.groups)[:, None] + within_group).reshape(-1, PAIR)
    head_starts = 0 if epilogue.head_starts is None else epilogue.head_starts
    # Both sums of a link get their head start, and the inputs' offset is taken away.
    starts = np.asarray(257 * head_starts - LOW_BYTE_OFFSET * sum(layer.signed_sums), "<i4")
    weights = np.pad(layer.weights.reshape(len(layer.weights), -1), ((0, 0), (0, -layer.reduction % 4)))
    weights = weights[tiles].reshape(len(tiles), PAIR, -1, 2, 2).transpose(0, 2, 4, 3, 1).reshape(len(tiles), -1)
    parts = (starts[tiles], weights, epilogue.table(tiles))
    return np.hstack([np.ascontiguousarray(part).view(np.int8) for part in parts]).ravel()
