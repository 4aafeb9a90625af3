"""What convolutions and depthwise layers share: a routine fills a chunk's slots, which are then requantized."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.types import Array
from tinycc.kernel.band import operand, packed_constant
from tinycc.kernel.build import Body
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.esp32s3.accumulator import Reach, slot_bytes
from tinycc.targets.esp32s3.requantizer import Requantizer
from tinycc.targets.esp32s3.vectors import LANES
from tinycc.targets.esp32s3.windows import GROUP, Chunk, Windows


class Scaling:
    """Of one layer, whose kernels share the search for its constants."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self.requantizer = sums, cache(partial(Requantizer.of, sums))

    def is_safe(self, reach: Reach, channels: Array) -> bool:
        """Whether lanes that hold those channels need no carries."""
        return reach.fits or reach.saturates_harmlessly(self._sums.of_channels(channels))


def input_alignment(node: Node) -> int:
    """Of a band's first row. Work that accumulates is taken whole."""
    return LANES if node.op.banding(node.signature).accumulates else operand(node, 0, LANES).alignment


def weighted_kernels(
    name: str,
    encoding: str,
    windows: Windows,
    requantizer: Requantizer,
    weights: Array,
    multiply: Callable[[Chunk, Expr], Body],
) -> Iterator[Kernel]:
    """`weights` is [group, tap, lane]. In flash, each group's are followed by its constants for requantizing."""
    groups, weight_bytes = len(weights), weights[0].size
    group_bytes = weight_bytes + requantizer.group_bytes

    def pack() -> Array:
        return np.hstack([weights.reshape(groups, -1), requantizer.constants(windows.lanes)]).ravel()

    own = packed_constant("weights", INT8, groups * group_bytes, pack, LANES) + GROUP * (group_bytes // LANES)

    def work(chunk: Chunk) -> Body:
        y, slots, count = chunk.y, chunk.slots, chunk.pixels
        return [
            multiply(chunk, own.span(group_bytes)),
            requantizer.requantize(y, slots, count, windows.step, windows.output, own + weight_bytes),
            requantizer.mend(y, slots, count, windows.step, windows.lanes[:, : windows.output.size], GROUP),
        ]

    if windows.fold > 1:
        encoding += f", {windows.fold} pixels at once"
    if odd := int((~requantizer.line.is_solved).sum()):
        encoding += f", {odd} finished in C"
    padding = windows.node.inputs[0].type.zero_point
    return windows.kernels(name, encoding, work, padding, slot_bytes(requantizer.carry_shift))
