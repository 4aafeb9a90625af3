"""Small pools, and averages over all of an image's pixels."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool, Reduce
from tinycc.compiler.types import DType
from tinycc.kernel.band import ROW, ROWS, accumulators, operand, result
from tinycc.kernel.build import call, function, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT32
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.drivers.pooling import Windows, pool_by_rows
from tinycc.targets.helium.assembler import PRICES, VECTOR_BYTES, Assembler, load_of, masked, store_of, widest_lanes
from tinycc.targets.helium.guards import FLOAT_HELIUM_GUARD
from tinycc.targets.helium.requantizer import LANES, Requantizer
from tinycc.targets.tiling import ceil_divide, cut

SUMMED_TOGETHER = 16
"""The channels whose sums stay in registers while the pixels go by."""


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    x, count = node.inputs[0].type, math.prod(op.window.size)
    fills_a_vector = x.shape[3] >= LANES
    if op.kind == "max" and fills_a_vector and (driver := pool_by_rows(node, op, partial(_windows, None, x.dtype))):
        yield Kernel.of(driver, node, PRICES, "Helium maximum", guard=FLOAT_HELIUM_GUARD if x.dtype.is_float else None)
    if x.dtype.is_float:
        return
    # A factor that is a little too large takes halves away from zero. Its error must not reach any other quotient.
    if op.kind != "average" or op.window.is_padded or -x.dtype.bounds[0] * count**2 >= 1 << 30:
        return
    reciprocal = Multiplier(np.array([min((1 << 31) // count + 1, (1 << 31) - 1)]), np.array([0]))
    least, greatest = (np.array([bound * count]) for bound in x.dtype.bounds)
    sums = Sums(least, greatest, reciprocal, 0, stored_bounds(op.clamp, node.output.type))
    if op.is_global(node.signature):
        yield from _averages(node, sums)
        return
    if not (fills_a_vector and (requantizer := Requantizer.of(sums, x.dtype))):
        return
    if driver := pool_by_rows(node, op, partial(_windows, requantizer, x.dtype)):
        yield Kernel.of(driver, node, PRICES, "Helium average")


def mean_kernels(node: Node, op: Reduce) -> Iterator[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    if op.kind in ("mean", "sum") and output.size == x.shape[-1] and x.rank - 1 not in op.axes and x.size > output.size:
        count, multiplier = x.size // output.size, Multiplier(*map(np.atleast_1d, op.multiplier(node.signature)))
        least, greatest = (np.array([(bound - x.zero_point) * count]) for bound in x.dtype.bounds)
        bounds, missing = stored_bounds(NO_CLAMP, output), -x.zero_point * count
        yield from _averages(node, Sums(least, greatest, multiplier, output.zero_point, bounds, missing=missing))


def _averages(node: Node, sums: Sums) -> Iterator[Kernel]:
    x, output, rows = node.inputs[0].type, node.output.type, node.op.banding(node.signature).rows
    if not (requantizer := Requantizer.of(sums, output.dtype)):
        return
    channels, padded = output.size, ceil_divide(output.size, LANES) * LANES
    totals = accumulators(4 * padded).viewed_as(INT32)
    body = [
        when(ROW.equals(0), stage(totals, 0, padded)),
        call(_add_pixels(channels, x.dtype.itemsize), operand(node), totals, ROWS * (x.size // channels // rows)),
        when((ROW + ROWS).equals(rows), call(_outputs(requantizer, channels), totals, result(node))),
    ]
    driver = function("average", "Adds a band's pixels to each channel's sum. The last band scales the sums.", body)
    yield Kernel.of(driver, node, PRICES, "Helium sums")


@lru_cache(256)
def _add_pixels(channels: int, itemsize: int) -> Assembly:
    asm = Assembler("const void *x, int32_t *sums, int pixels")
    for times, width in cut(channels, SUMMED_TOGETHER):
        vectors = range(ceil_divide(width, LANES))
        if width % LANES:
            asm.keep_lanes(width % LANES, LANES)
        for _ in asm.repeat(times):
            for index in vectors:
                asm.load("vldrw.u32", f"q_sum{index}", "sums", index * VECTOR_BYTES)
            asm("mov pixel, x")
            for _ in asm.count_down("pixels"):
                for index in vectors:
                    load, is_whole = load_of(LANES, itemsize), (index + 1) * LANES <= width
                    step = LANES if index != vectors[-1] else channels - index * LANES
                    asm.stream(load if is_whole else masked(load), "q_x", "pixel", step * itemsize)
                    asm(f"vadd.i32 q_sum{index}, q_sum{index}, q_x")
            for index in vectors:
                asm.stream("vstrw.32", f"q_sum{index}", "sums", VECTOR_BYTES)
            asm.advance("x", width * itemsize)
    return asm.finish("add_pixels", f"Adds pixels of {channels} channels to their sums.")


@lru_cache(256)
def _outputs(requantizer: Requantizer, channels: int) -> Assembly:
    asm = Assembler("const int32_t *sums, void *y")
    requantizer.channels(asm, channels)
    return asm.finish("requantize", f"Turns {channels} sums into outputs.")


@lru_cache(256)
def _windows(averaging: Requantizer | None, dtype: DType, windows: Windows) -> Assembly:
    """Averages, or with no requantizer maxima. A pixel's last vector steps back, if the channels do not fill it."""
    (rows, columns, depth, stride, _), lines, itemsize = windows, windows.pointers, dtype.itemsize
    asm = Assembler(", ".join(["void *y, int pixels", *(f"const void *{line}" for line in lines)]))
    for line in lines[2:]:
        asm.restore(line)
    if averaging:
        averaging.prepare(asm)
    if dtype.is_float:
        asm.splat("q_lowest", int(np.float32(-np.inf).view(np.int32)))
    lanes, is_aligned = LANES if averaging else widest_lanes(depth, itemsize), depth * itemsize % 4 == 0
    larger = "vmaxnm.f32" if dtype.is_float else f"vmax.s{128 // lanes}"
    load, combine = load_of(lanes, itemsize, is_aligned), "vadd.i32" if averaging else larger
    first, *others = sorted(((line, at * itemsize) for line, at in windows.taps), key=lambda tap: tap[1])

    def vector() -> None:
        asm.load(load, "q_sum", *first)
        if dtype.is_float:  # A NaN is skipped, even if the window holds nothing else.
            asm(f"{combine} q_sum, q_sum, q_lowest")
        for tap in others:
            asm.load(load, "q_x", *tap)
            asm(f"{combine} q_sum, q_sum, q_x")
        if averaging:
            averaging.vector(asm, lanes)
        else:
            asm.stream(store_of(lanes, itemsize, is_aligned), "q_sum", "y", lanes * itemsize)
        for line in lines:
            asm.advance(line, lanes * itemsize)

    for _ in asm.count_down("pixels"):
        for _ in asm.repeat(depth // lanes, unroll=2):
            vector()
        if depth % lanes:
            for pointer in ("y", *lines):
                asm.advance(pointer, (depth % lanes - lanes) * itemsize)
            vector()
        for line in lines:
            asm.advance(line, (stride - 1) * depth * itemsize)
    name = "average_pool" if averaging else "max_pool"
    return asm.finish(name, f"Windows of {rows}x{columns}, {lanes} channels at a time.")
