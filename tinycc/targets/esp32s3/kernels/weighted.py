"""What convolutions and depthwise layers share: a routine fills a chunk's slots, which are then requantized."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import packed_constant
from tinycc.kernel.build import Body
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.replaceable import Replaceable
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.esp32s3.accumulator import Reach, slot_bytes
from tinycc.targets.esp32s3.requantizer import Requantizer
from tinycc.targets.esp32s3.vectors import LANES
from tinycc.targets.esp32s3.wide import WideRequantizer
from tinycc.targets.esp32s3.windows import GROUP, Chunk, Windows


class Scaling:
    """Of one layer, whose kernels share the search for its constants."""

    def __init__(self, sums: Sums, is_wide: bool) -> None:
        self._sums, self._is_wide = sums, is_wide
        self.requantizer = cache(self._requantizer)

    def _requantizer(self, carry_shift: int) -> Requantizer | WideRequantizer | None:
        return (WideRequantizer if self._is_wide else Requantizer).of(self._sums, carry_shift)

    def is_safe(self, reach: Reach, channels: Array) -> bool:
        """Whether lanes that hold those channels need no carries."""
        return reach.fits or (not self._is_wide and reach.saturates_harmlessly(self._sums.of_channels(channels)))


def weighted_kernels(
    name: str,
    encoding: str,
    windows: Windows,
    requantizer: Requantizer | WideRequantizer,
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
        sums = [multiply(plane, own.span(group_bytes // len(chunk.planes))) for plane in chunk.planes]
        return sums, requantizer.finish(windows, chunk, own + weight_bytes)

    if windows.fold > 1:
        encoding += f", {windows.fold} pixels at once"
    if windows.itemsize > 1:
        encoding += ", a byte at a time"
    if requantizer.odd_channels and not isinstance(windows.node, Replaceable):
        encoding += f", {requantizer.odd_channels} finished in C"
    padding = windows.node.inputs[0].type.zero_point
    return windows.kernels(name, encoding, work, padding, slot_bytes(requantizer.carry_shift))
