"""Pieces of C text, and loops over strided tensors."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from tinycc.compiler.types import Array, Shape
from tinycc.targets.c_text import Text, block, lines
from tinycc.targets.kernel import Code

CALL_COST = 20
LOOP_COST = 2
"""Of one trip round a loop."""

Index = str | int
"""A loop's variable, or its value where the loop is unrolled."""


def loop(name: str, stop: int | str, *body: Text, start: int | str = 0, step: int = 1) -> str:
    advance = f"{name}++" if step == 1 else f"{name} += {step}"
    return block(f"for (int {name} = {start}; {name} < {stop}; {advance})", *body)


def tiled(name: str, count: int, width: int, body: Callable[[int], Text]) -> str:
    """`body(width)` at each multiple of `width`, and then a narrower one for what is left."""
    whole = count - count % width
    rest = block("", f"const int {name} = {whole};", body(count - whole)) if whole < count else ""
    return lines(loop(name, whole, body(width), step=width) if whole else "", rest)


def linear(*terms: tuple[str, int] | str | int) -> str:
    """The sum of names, numbers and (name, factor) pairs, without what is 0."""
    constant = sum(term for term in terms if isinstance(term, int))
    pairs = [(term, 1) if isinstance(term, str) else term for term in terms if not isinstance(term, int)]
    text = ""
    for name, factor in [*pairs, (str(abs(constant)), (constant > 0) - (constant < 0))]:
        if factor and name != "0":
            grouped = f"({name})" if factor != 1 and re.search(" [-+] ", name) else name
            text += (" - " if factor < 0 else " + ") + grouped + (f" * {abs(factor)}" if abs(factor) > 1 else "")
    return (text[3:] if text.startswith(" + ") else f"-{text[3:]}") if text else "0"


def times(index: Index, factor: int) -> tuple[str, int] | int:
    """A term for `linear`."""
    return index * factor if isinstance(index, int) else (index, factor)


def literal(value: float) -> str:
    """An integer, or a float as the nearest float32."""
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            single = np.float32(value)
        if np.isfinite(single):
            return f"{single!s}f"
        return "tinycc_nan()" if np.isnan(single) else f"{'-' * bool(single < 0)}tinycc_infinity()"
    return {-(1 << 31): "INT32_MIN", -(1 << 63): "INT64_MIN"}.get(int(value), str(int(value)))


def narrowest(numbers: Array) -> Array:
    """Integers in the smallest type that holds them."""
    low, high = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    kinds = (np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64)
    return numbers.astype(next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max))


def total_bytes(constants: Mapping[str, Array]) -> int:
    return sum(array.nbytes for array in constants.values())


def code(*body: Text, constants: Mapping[str, Array] | None = None) -> Code:
    """A kernel's body, with the runtime headers that define what it names."""
    text = lines(*body)
    named = set(re.findall(r"\btinycc_\w+", text))
    headers = tuple(header for header, symbols in _runtime_symbols().items() if named & symbols)
    return Code(text, constants or {}, headers=headers)


@cache
def _runtime_symbols() -> dict[str, set[str]]:
    headers = sorted((files("tinycc") / "runtime_c").iterdir(), key=lambda file: file.name)
    definition = re.compile(r"^(?:static|typedef)\b.*?\b(tinycc_\w+)", re.MULTILINE)
    return {file.name: set(definition.findall(file.read_text("utf-8"))) for file in headers if file.name.endswith(".h")}


@dataclass(frozen=True)
class Axis:
    """A loop of `count` trips, or of `rows * count` if it is `banded`, and how far a trip moves in each tensor."""

    count: int
    strides: tuple[int, ...]
    banded: bool = False

    @property
    def stop(self) -> str:
        return linear(("rows", self.count)) if self.banded else str(self.count)


def strides_of(shape: Shape) -> tuple[int, ...]:
    """In elements, for a tensor in reading order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Shape, rank: int) -> tuple[int, ...]:
    strides = [stride if length > 1 else 0 for length, stride in zip(shape, strides_of(shape), strict=True)]
    return (0,) * (rank - len(shape)) + tuple(strides)


def merged_axes(shape: Shape, strides: Sequence[Sequence[int]], banded: int | None = None) -> list[Axis]:
    """The fewest loops that walk `shape` in several tensors at once. Axis `banded` runs over the band's rows."""
    axes: list[Axis] = []
    for index, count in enumerate(shape):
        steps = tuple(tensor[index] for tensor in strides)
        if index == banded:
            axes.append(Axis(1, steps, banded=True))
        elif count != 1 and axes and axes[-1].strides == tuple(step * count for step in steps):
            axes[-1] = Axis(axes[-1].count * count, steps, axes[-1].banded)
        elif count != 1:
            axes.append(Axis(count, steps))
    return axes


def position(axes: Sequence[Axis], tensor: int, letter: str = "i") -> str:
    """The element of one of the tensors that `nest` has reached."""
    return linear(*((f"{letter}{depth}", axis.strides[tensor]) for depth, axis in enumerate(axes)))


def nest(axes: Sequence[Axis], *body: Text, letter: str = "i") -> str:
    text = lines(*body)
    for depth in reversed(range(len(axes))):
        text = loop(f"{letter}{depth}", axes[depth].stop, text)
    return text
