"""The contract between the back end and whoever writes a layer's code, be it plain C or a chip's assembly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tinycc.compiler.formats import Format
from tinycc.compiler.graph import Node
from tinycc.kernel.analysis import Prices, Work, code_bytes, flash_traffic, work_of
from tinycc.kernel.band import ACCUMULATORS, CHANNEL, CHANNELS, ROW, ROWS, SCRATCH
from tinycc.kernel.expressions import Space
from tinycc.kernel.guards import Guard
from tinycc.kernel.statements import Function


@dataclass(frozen=True)
class Kernel:
    """One way to compute a node. The scheduler weighs many and generates few, so making one must be cheap."""

    encoding: str
    """How it works, in a few words, for reports and comments."""

    generate: Callable[[], Function]
    """Its IR, on the buffers and variables of `band.py`."""

    cost: Callable[[int], float]
    """Of one call for that many rows, in the target's unit, with memory that never stalls."""

    weight_bytes: int = 0
    """All the constants that it reads from flash."""

    code_bytes: int = 200

    scratch_bytes: int = 0

    accumulator_bytes: int = 0
    """For work that accumulates. With none, the kernel is called once, for all rows."""

    row_multiple: int = 1
    """It computes so many rows at once, so a band of any other height wastes work."""

    passes: Callable[[int], float] = lambda rows: 1
    """How often a call for that many rows reads its weights, which costs time if they outgrow the cache."""

    prefetches: bool = False
    """Whether it asks for its weights ahead of their use, so that it waits only if the flash is slower than it."""

    prefetches_scratch: bool = False
    """The same for a scratch that outgrows the data cache."""

    in_place: bool = False
    """Whether `y` may be the very bytes of any operand that is as large as the result."""

    weight_format: Format | None = None
    """How it stores the weights of a convolution or dense layer, unless they are whole."""

    guard: Guard | None = None
    """What it needs of the build beyond its instruction set's guard, such as an FPU."""

    channel_multiple: int = 0
    """If not 0, it takes a band of channels that starts on a multiple of this, and reads only their weights."""

    channel_share: Callable[[int, int], float] | None = None
    """The share of `cost` that a band of so many rows and channels takes, if that is not the channels' own share."""

    @classmethod
    def of(cls, function: Function, node: Node, prices: Prices, encoding: str, **others: Any) -> "Kernel":
        """With its cost, its sizes and its reading of flash derived from its IR. `others` may overrule any."""
        all_rows, all_channels = node.op.banding(node.signature).rows, (1, *node.output.type.shape)[-1]
        sizes = {x.name: x.nbytes for x in function.buffers}
        weight_bytes = sum(x.nbytes for x in function.buffers if x.space == Space.FLASH)

        @cache
        def work(rows: int, channels: int = all_channels) -> Work:
            """Of a band in the middle, as most are."""
            band = {ROW: (all_rows - rows) // 2, ROWS: rows, CHANNEL: 0, CHANNELS: channels}
            return work_of(function, {variable.name: value for variable, value in band.items()})

        derived: dict[str, Any] = {
            "cost": lambda rows: work(rows).cycles(prices),
            "channel_share": lambda rows, channels: work(rows, channels).cycles(prices) / work(rows).cycles(prices),
            "weight_bytes": weight_bytes,
            "code_bytes": sum(map(code_bytes, (function, *function.callees))),
            "scratch_bytes": sizes.get(SCRATCH, 0),
            "accumulator_bytes": sizes.get(ACCUMULATORS, 0),
            "passes": lambda rows: max(flash_traffic(function, work(rows)) / max(weight_bytes, 1), 1),
        }
        return cls(encoding, lambda: function, **derived | others)
