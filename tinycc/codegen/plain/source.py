"""Pieces of C text, and loops over strided tensors."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from tinycc.compiler.types import Array, Shape
from tinycc.kernel.contract import Code
from tinycc.targets.c_text import Text, block, lines

CALL_COST = 20
LOOP_COST = 2
"""Of one trip round a loop."""

Index = str | int
"""A loop's variable, or its value where the loop is unrolled."""

_LEAST_INTEGERS = {-(1 << 31): "INT32_MIN", -(1 << 63): "INT64_MIN"}
_NON_FINITE = {"inf": "tinycc_infinity()", "-inf": "-tinycc_infinity()", "nan": "tinycc_nan()"}


def loop(name: str, stop: int | str, *body: Text, start: int | str = 0, step: int = 1) -> str:
    advance = f"{name}++" if step == 1 else f"{name} += {step}"
    return block(f"for (int {name} = {start}; {name} < {stop}; {advance})", *body)


def tiled(name: str, count: int, width: int, body: Callable[[int], Text]) -> str:
    """`body(width)` at each multiple of `width`, and then a narrower one for what is left."""
    whole = count - count % width
    rest = block("", f"const int {name} = {whole};", body(count - whole)) if whole < count else ""
    return lines(loop(name, whole, body(width), step=width) if whole else "", rest)


def pinned(*pointers: str) -> str:
    """Has each pointer kept in a register, from which its neighbours are reached."""
    return " ".join(f"TINYCC_PIN({pointer});" for pointer in pointers)


def pointer(element: str, name: str, address: str) -> str:
    return f"{element} *{name} = {address}; {pinned(name)}"


def linear(*terms: tuple[str, int] | str | int) -> str:
    """The sum of names, numbers and (name, factor) pairs, without what is 0."""
    signed = []
    for term in terms:
        name, factor = (term, 1) if isinstance(term, str) else ("0", 0) if isinstance(term, int) else term
        if factor and name != "0":
            signed.append((factor, _product(name, factor)))
    if constant := sum(term for term in terms if isinstance(term, int)):
        signed.append((constant, str(abs(constant))))
    if not signed:
        return "0"
    (first_sign, first), *others = signed
    return "-" * (first_sign < 0) + first + "".join(f" {'-' if sign < 0 else '+'} {text}" for sign, text in others)


def _product(name: str, factor: int) -> str:
    """Without its sign."""
    grouped = f"({name})" if factor != 1 and re.search(" [-+] ", name) else name
    return grouped if abs(factor) == 1 else f"{grouped} * {abs(factor)}"


def times(index: Index, factor: int) -> tuple[str, int] | int:
    """A term for `linear`."""
    return index * factor if isinstance(index, int) else (index, factor)


def literal(value: float) -> str:
    """An integer, or a float as the nearest float32. Unlike an initializer, it may be a call."""
    if not isinstance(value, float | np.floating):
        return _LEAST_INTEGERS.get(int(value), str(int(value)))
    with np.errstate(over="ignore"):
        text = str(np.float32(value))
    return _NON_FINITE.get(text, f"{text}f")


def narrowest(numbers: Array) -> Array:
    """Integers in the smallest type that holds them."""
    low, high = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    kinds = (np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64)
    return numbers.astype(next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max))


def total_bytes(constants: Mapping[str, Array]) -> int:
    return sum(array.nbytes for array in constants.values())


def code(*body: Text, constants: Mapping[str, Array] | None = None) -> Code:
    """A kernel's body, with its tensors' pointers pinned and the runtime headers that define what it names."""
    text = lines(*body)
    text = lines(pinned(*sorted(set(re.findall(r"\b(?:x\d+|y)\b", text)))), text)
    named = set(re.findall(r"\btinycc_\w+", text))
    headers = tuple(header for header, symbols in _runtime_symbols().items() if named & symbols)
    return Code(text, constants or {}, headers=headers)


@cache
def _runtime_symbols() -> dict[str, set[str]]:
    headers = sorted((files("tinycc") / "runtime_c").iterdir(), key=lambda file: file.name)
    definition = re.compile(r"^(?:static|TINYCC_OUT_OF_LINE)\b.*?\b(tinycc_\w+)\(", re.MULTILINE)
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


def sweep(axis: Axis, pointers: Sequence[str], element: str, lanes: int, body: Callable[[int], Text]) -> str:
    """Moves the pointers along an axis. `body(count)` deals with that many positions from them, `lanes` in a loop.

    The axis has a stride for each pointer, and only 1s if it is banded. The last pointer moves, and is to `element`.
    """
    leader, stride = pointers[-1], axis.strides[-1]
    moving = {name: step for name, step in zip(pointers, axis.strides, strict=True) if step}

    def trips(width: int, distance: str) -> str:
        steps = ", ".join(f"{name} += {width * step}" for name, step in moving.items())
        head = f"for (const {element} *end = {linear(leader, (distance, stride))}; {leader} != end; {steps})"
        return block(head, pinned(*moving), body(width))

    if axis.banded and axis.count % lanes:
        return lines(trips(lanes, f"{axis.stop} / {lanes}u * {lanes}"), trips(1, f"{axis.stop} % {lanes}u"))
    if axis.banded:
        return trips(lanes, axis.stop)
    if axis.count < 2 * lanes:
        return lines(body(axis.count))
    rest = axis.count % lanes
    if not rest and set(moving.values()) != {1}:
        rest = lanes  # A last trip would take a strided pointer outside its tensor, which C forbids.
    return lines(trips(lanes, str(axis.count - rest)), block("", body(rest)) if rest else "")


def swept_positions(axis: Axis, lanes: int) -> int:
    """How many `sweep` writes code for."""
    if axis.banded:
        return lanes + bool(axis.count % lanes)
    return axis.count if axis.count < 2 * lanes else lanes + axis.count % lanes
