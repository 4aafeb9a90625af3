"""int8 convolution on chains of four pixels. It packs no weights, so it needs little scratch however deep it is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.build import Body, assign, call, let, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, minimum, select
from tinycc.kernel.types import INT8
from tinycc.targets.cortex_m.driver import COUNT, GROUP, PIXEL, Site, scratch_bytes
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.chained_tile import LOW_BYTE_OFFSET, PAIR, ChainTile, input_linker, multiplier
from tinycc.targets.cortex_m.kernels.chains import CHAIN, FRACTION_BITS, LINKS, MAGNITUDE_LIMIT
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide

UNROLLS = (16, 4)
"""In quads of inputs. The shorter loop is for when flash is dear."""


def chained_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    fits = 128 * largest_magnitude(layer) + HEAD_STARTS <= 128 * MAGNITUDE_LIMIT
    if layer.input.dtype != DType.INT8 or math.prod(layer.output_shape[:2]) < LINKS or not fits:
        return
    line = line_epilogue(layer, FRACTION_BITS)
    if not (epilogue := line or exact_epilogue(layer)):
        return
    quads, pixel_bytes = ceil_divide(layer.reduction, 4), len(layer.weights) * layer.output.dtype.itemsize
    links = _Overlapping(site, quads) if _Overlapping.suits(site) else _Separate(site, quads)
    for unroll in UNROLLS if quads > UNROLLS[-1] else UNROLLS[:1]:
        fraction_bits = FRACTION_BITS if line else 0
        tile = ChainTile(site.group_channels, quads, links.distance, pixel_bytes, epilogue.steps, fraction_bits, unroll)
        yield _kernel(site, links, tile, epilogue)


@dataclass(frozen=True)
class _Separate:
    """Scratch holds three runs of links. Windows are gathered into their upper halves, and the fourth behind them."""

    site: Site
    quads: int
    encoding = "SMLAD on chains of 4 pixels"

    @property
    def distance(self) -> int:
        """The bytes from one run of links to the next."""
        return 8 * self.quads

    @property
    def nbytes(self) -> int:
        return LINKS * self.distance + (0 if self.site.windows.is_needless else 4 * self.quads)

    def link(self, scratch: Expr) -> Iterator[Body]:
        """A short chain repeats its last pixel."""
        site, windows = self.site, [Var(f"window{i}", INT8.pointer()) for i in range(CHAIN)]
        for i, window in enumerate(windows):
            patch = scratch + i * self.distance + (4 * self.quads if i < LINKS else 0)
            pixel = PIXEL + minimum(COUNT - 1, i) if i else PIXEL
            yield site.windows.point(window, site.x + GROUP * site.group_depth, pixel, patch)
        yield call(input_linker(site.core, CHAIN, self.quads), *windows, scratch)


@dataclass(frozen=True)
class _Overlapping:
    """In one dimension, a single run of links serves as all three. Behind it is room for the rows that it links."""

    site: Site
    quads: int
    encoding = "SMLAD on chains of 4 pixels, overlapping"

    @staticmethod
    def suits(site: Site) -> bool:
        down, across = site.image.down, site.image.across
        is_column = across.length == across.outputs == 1 and not across.overhangs and down.dilation == 1
        return is_column and down.size > down.stride and site.layer.groups == 1 and site.image.depth % 4 == 0

    @property
    def _step(self) -> int:
        """The inputs from one window to the next."""
        return self.site.image.down.stride * self.site.image.depth

    @property
    def _linked(self) -> int:
        return 4 * self.quads + (LINKS - 1) * self._step

    @property
    def distance(self) -> int:
        return 2 * self._step

    @property
    def nbytes(self) -> int:
        return 3 * self._linked + self._step

    def link(self, scratch: Expr) -> Iterator[Body]:
        """A short chain is copied, since it would read past the band."""
        site, window, room = self.site, Var("window", INT8.pointer()), scratch + 2 * self._linked
        yield site.padded.point(window, PIXEL, COUNT, room)
        yield when(
            COUNT < CHAIN, stage(room, window, site.image.down.reach(COUNT) * site.image.depth), assign(window, room)
        )
        yield call(input_linker(site.core, 2, self._linked // 4), window, window + self._step, scratch)


def _kernel(site: Site, links: _Separate | _Overlapping, tile: ChainTile, epilogue: Epilogue) -> Kernel:
    """A short chain's outputs go to scratch first."""
    layer, channels = site.layer, len(site.layer.weights)
    can_be_short = layer.output_shape[1] % CHAIN > 0
    scratch = scratch_bytes(links.nbytes + (CHAIN * tile.pixel_bytes if can_be_short else 0))
    weights = band.packed_constant("weights", INT8, layer.groups * tile.weight_bytes, lambda: _weights(site, epilogue))
    out, y, spare = Var("out", site.y.type), site.y + PIXEL * channels, (scratch + links.nbytes).cast(site.y.type)
    own_weights = (weights + GROUP * tile.weight_bytes).span(tile.weight_bytes)
    multiply = call(multiplier(site.core, tile), scratch, own_weights, out + GROUP * tile.channels)
    is_short = COUNT < CHAIN if can_be_short else 0
    each_chain = [
        let(out, select(is_short, spare, y)),
        loop(GROUP, layer.groups, links.link(scratch), multiply),
        when(is_short, stage(y, out, COUNT * channels)),
    ]
    summary = "Links the inputs of four pixels at a time, and multiplies the links by all the weights."
    body = chunked(PIXEL, COUNT, site.pixels, CHAIN, each_chain)
    return site.kernel("chained", links.encoding, summary, body, prefetches=site.core.prefetches)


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
