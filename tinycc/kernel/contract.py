"""The contract between the back end and whoever writes a layer's code, be it plain C or a chip's assembly."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tinycc.compiler.formats import Format
from tinycc.compiler.types import Array, DType
from tinycc.kernel.guards import Guard

PREFIX = "tinycc_"
"""Every symbol and runtime header in kernel text starts with this. The back end puts the model's name in its place."""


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

    generate: Callable[[], Code]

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

    passes: Callable[[int], int] = lambda rows: 1
    """How often a call for that many rows reads its weights, which costs time if they outgrow the cache."""

    in_place: bool = False
    """Whether `y` may be the very bytes of any operand that is as large as the result."""

    weight_format: Format | None = None
    """How it stores the weights of a convolution or dense layer, unless they are whole."""

    guard: Guard | None = None
    """What it needs of the build beyond its instruction set's guard, such as an FPU."""


def c_type(dtype: DType | np.dtype[np.generic]) -> str:
    """Half floats travel as their bits, since C99 has no type for them."""
    name = str(dtype)
    return {"bool": "uint8_t", "float16": "uint16_t", "float32": "float"}.get(name, f"{name}_t")
