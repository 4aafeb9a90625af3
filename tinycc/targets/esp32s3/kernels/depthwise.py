"""Depthwise convolutions and pools, in which each lane reads its own channel of every tap."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool, Window
from tinycc.compiler.types import Array
from tinycc.kernel.build import Body
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.esp32s3.accumulator import Reach, transfer
from tinycc.targets.esp32s3.kernels.weighted import Scaling, weighted_kernels
from tinycc.targets.esp32s3.staging import Layout
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, Item, Load, Piece, aligned_to, clamped, emit, hold_bounds
from tinycc.targets.esp32s3.windows import Chunk, Route, Windows, folds
from tinycc.targets.machine import Builder, OutOfRegisters

MOST_TAPS = 256
"""A window is unrolled."""
MOST_HELD = 6
"""Of the registers, the rest stream the input."""


def lane_routes(node: Node, window: Window) -> Iterator[tuple[Windows, Route]]:
    image = Image.of(window, node.inputs[0].type.shape[1:], node.output.type.shape[1:])
    if image.down.size * image.across.size > MOST_TAPS:
        return
    depth = image.depth
    rows = Layout.whole_rows(node, image, aligned_to(depth) if depth > LANES else LANES)
    ways = [Windows(node, image, depth, rows)] if not rows.copy or depth % LANES == 0 else []
    if depth % LANES or (rows.copy and depth > LANES):
        ways.append(Windows(node, image, depth, Layout.per_group(node, image)))
    if image.across.stride == 1:
        ways += [Windows(node, image, depth, rows, fold) for fold in folds(depth, image.across.outputs)[1:]]
    for windows in ways:
        offsets = windows.layout.tap_offsets(image)
        yield windows, windows.route(offsets, [windows.output.size] * len(offsets))


def depthwise_kernels(node: Node, window: Window, weights: Array, scaling: Scaling) -> Iterator[Kernel]:
    """`weights` is [channel, tap]."""
    reach = Reach.of(weights, range(1, weights.shape[1] + 1))
    if not scaling.is_safe(reach, np.arange(len(weights))) or not (requantizer := scaling.requantizer(0)):
        return
    for windows, route in lane_routes(node, window):

        def multiply(chunk: Chunk, own: Expr, route: Route = route) -> Body:
            return route.call(multiplier(route), chunk, chunk.slots, own)

        by_lane = weights[windows.lanes].transpose(0, 2, 1)
        yield from weighted_kernels("depthwise", lane_encoding(windows), windows, requantizer, by_lane, multiply)


def max_pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    for windows, route in lane_routes(node, op.window):
        routine = _maximizer(route, windows.output, windows.step, stored_bounds(op.clamp, node.output.type))

        def work(chunk: Chunk, route: Route = route, routine: Assembly = routine) -> Body:
            return route.call(routine, chunk, chunk.y)

        yield from windows.kernels("max_pool", lane_encoding(windows), work, padding=-128)


def lane_encoding(windows: Windows) -> str:
    return "16 channels in vector lanes" + (", staged by groups" if windows.layout.is_per_group else "")


@cache
def multiplier(route: Route) -> Assembly:
    """It keeps as many weights in registers as there is room for."""
    for held in range(min(len(route.window), MOST_HELD), 0, -1):
        try:
            return _multiplier_holding(route, held)
        except OutOfRegisters:
            continue
    raise OutOfRegisters


def _multiplier_holding(route: Route, count: int) -> Assembly:
    asm = Builder(core(), f"void *slots, const int8_t *weights, {route.parameters}", may_alias=False)
    taps = len(route.window)
    # Weights that are loaded again for each pixel take fewest registers if they are not neighbours.
    held = sorted({index * (taps - 1) // max(count - 1, 1) for index in range(count)})
    streamed = [tap for tap in range(taps) if tap not in held]

    def load_weights(tap: int, following: int) -> Load:
        return Load(f"q_weights{tap}", "weights", (following - tap) * LANES)

    emit(asm, map(load_weights, held, [*held[1:], *streamed, 0]))
    following = dict(zip(streamed, streamed[1:] + streamed[:1], strict=True))
    for _ in route.pixels(asm):
        items: list[Item] = ["ee.zero.qacc"]
        for tap, (piece, onward) in enumerate(route.window):
            items += piece.load(f"q_x{tap}", "pixel", onward)
            if tap in following:
                items.append(load_weights(tap, following[tap]))
            items.append(f"ee.vmulas.s8.qacc q_x{tap}, q_weights{tap}")
        emit(asm, [*items, *transfer("st", "slots")])
    return asm.finish("multiply_lanes", f"Sums {taps} taps of 16 channels, into a slot for each pixel.")


@cache
def _maximizer(route: Route, output: Piece, step: int, bounds: tuple[int, int]) -> Assembly:
    asm = Builder(core(), f"int8_t *y, {route.parameters}", may_alias=False)
    hold_bounds(asm, bounds)
    for _ in route.pixels(asm):
        items: list[Item] = []
        for tap, (piece, onward) in enumerate(route.window):
            items += piece.load(f"q_x{tap}", "pixel", onward)
            items += [f"ee.vmax.s8 q_x0, q_x0, q_x{tap}"] if tap else []
        items += clamped("q_x0", bounds)
        emit(asm, [*items, *output.store("q_x0", "y", f"={step}")])
    return asm.finish("maximum", f"Finds the greatest of {len(route.window)} taps in each lane.")
