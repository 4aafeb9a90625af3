"""The contract between the back end and whoever writes a layer's code, be it plain C or a chip's assembly."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tinycc.compiler.formats import Format
from tinycc.compiler.graph import Node
from tinycc.compiler.types import Array
from tinycc.kernel.analysis import Prices, Work, code_bytes, flash_traffic, work_of
from tinycc.kernel.band import ACCUMULATORS, CHANNEL, CHANNELS, ROW, ROWS, SCRATCH
from tinycc.kernel.expressions import Space
from tinycc.kernel.guards import Guard
from tinycc.kernel.statements import Function
from tinycc.kernel.to_c import PREFIX as PREFIX
from tinycc.kernel.types import c_type as c_type


@dataclass(frozen=True)
class Routine:
    """A function at file scope, in C or assembly. Layers whose routines read the same share one copy."""

    name: str
    source: str
    calls: tuple["Routine", ...] = ()

    @classmethod
    def named_by_content(cls, stem: str, source: str, calls: tuple["Routine", ...] = ()) -> "Routine":
        """`source` writes `$self` for the routine's name."""
        name = f"{PREFIX}{stem}_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
        return cls(name, source.replace("$self", name), calls)


@dataclass(frozen=True)
class Code:
    """The body of a C function that computes one band of a node, as its operator's `banding` defines bands.

    The body may use any of these parameters:

    - `x0`, `x1`, ...: `const T *`, the node's operands. One with a row window points at the first row that the band
      reads, `window.span(row, rows)[0]`, with the band's other rows right behind it; nothing outside that span may be
      read. Padding is not stored. A constant operand is put in flash as it is only if the body names it.
    - `y`: `T *`, the band's first row of the result (the whole result if the work accumulates). Nothing else may be
      written, and it overlaps no operand unless the kernel is `in_place`.
    - `row`, `rows`: `int`, the band. Any consecutive range of at least one row may be asked for, in rising order.
    - `scratch`: `void *`, `scratch_bytes` that do not survive the call.
    - `sums`: `void *`, `accumulator_bytes` that survive from the first band to the last.
    - each key of `constants`: `const T *`, that array in flash.

    Tensors, constants, `scratch` and `sums` start on a multiple of 4 bytes (8 for int64 elements), so a row of `n`
    bytes starts on a multiple of `gcd(n, 4)`. A convolution or pool sees a single image: the back end loops over a
    batch. `headers` names files of `runtime_c`.
    """

    body: str
    constants: Mapping[str, Array] = field(default_factory=dict)
    routines: tuple[Routine, ...] = ()
    headers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """One way to compute a node. The scheduler weighs many and generates few, so making one must be cheap."""

    encoding: str
    """How it works, in a few words, for reports and comments."""

    generate: Callable[[], Function | Code]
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
