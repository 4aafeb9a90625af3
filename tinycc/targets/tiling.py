"""Cutting counts into tiles and loops."""

import numpy as np

from tinycc.compiler.types import Array


def ceil_divide(number: int, divisor: int) -> int:
    return -(-number // divisor)


def even_width(count: int, most: int) -> int:
    """The narrowest tile that needs no more tiles than the widest does."""
    return ceil_divide(count, ceil_divide(count, most))


def cut(total: int, size: int) -> list[tuple[int, int]]:
    """How many tiles there are of each width: the whole ones, and then the rest."""
    return [(times, width) for times, width in ((total // size, size), (1, total % size)) if times and width]


def even_unroll(count: int, most: int) -> int:
    """Copies in a loop such that those and the copies for what is left come to `most` or fewer."""
    if count <= most:
        return max(count, 1)
    return max((n for n in range(1, most + 1) if n + count % n <= most and count // n > 1), default=1)


def tile_starts(count: int, width: int) -> Array:
    """The last tile overlaps the one before it, which is cheaper than code for a narrower one."""
    return np.minimum(np.arange(0, count, width), max(count - width, 0))


def channel_tiles(channels: int, width: int, groups: int = 1) -> Array:
    """A row of channel indices for each tile. A tile that is wider than its group repeats the last channel."""
    each = channels // groups
    tiles = np.minimum(tile_starts(each, width)[:, None] + np.arange(width), each - 1)
    return np.concatenate([tiles + group * each for group in range(groups)])
