"""Loops over tiles, and what they do about the last one."""

from collections.abc import Callable, Iterator

from tinycc.kernel.build import Body, let, loop, scope
from tinycc.kernel.expressions import Operand, Var, lift, minimum, number


def tiled(start: Var, count: int, width: int, tile: Callable[[int], Body]) -> Iterator[Body]:
    """`tile(width)` at each multiple of `width`, and then a narrower tile, with code of its own, for what is left."""
    whole = count - count % width
    if whole:
        yield loop(start, whole, tile(width), step=width)
    if whole < count:
        yield scope(let(start, whole), tile(count - whole))


def chunked(start: Var, size: Var, stop: Operand, most: int, *body: Body, first: Operand = 0) -> Body:
    """One body for all the chunks from `first` to `stop`. Each has a `size` of `most`, except perhaps the last."""
    count = number(lift(stop) - first)
    is_even = most == 1 or (count is not None and count % most == 0)
    return loop(start, stop, let(size, most if is_even else minimum(stop - start, most)), body, start=first, step=most)


def overlapping(start: Var, count: Operand, width: int, *body: Body) -> Body:
    """Tiles of one width over a `count` that is no less. The last steps back, and repeats part of the one before."""
    if width == 1 or ((known := number(count)) is not None and known % width == 0):
        return loop(start, count, body, step=width)
    done = Var(f"{start.name}_done")
    return loop(done, count, let(start, minimum(done, lift(count) - width)), body, step=width)
