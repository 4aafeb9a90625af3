"""Weights are bytes in flash. Masks widen them, two at a time, into the halfwords that MAC16 multiplies."""

from collections.abc import Callable

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.xtensa.assembler import Lines, repeated
from tinycc.targets.xtensa.instructions import Step, advance, overlapped

HIGH_BYTES = "=-16711936"
"""0xff00ff00."""

LOW_BYTES = "=16711935"
"""0x00ff00ff."""

PAIRS_PER_TRIP = 16


def words_for(count: int, per_word: int = 4) -> int:
    return -(-count // per_word)


def padded(rows: Array, multiple: int) -> Array:
    """With zeros at the end of the last axis."""
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, -rows.shape[-1] % multiple)])


def packed(rows: Array) -> Array:
    """[channels, weights] as the words that `widened` turns into halfwords in that order."""
    fours = padded(rows, 4).astype(np.uint8).reshape(len(rows), words_for(rows.shape[1]), 4)
    return np.ascontiguousarray(fours[:, :, [2, 0, 3, 1]]).view("<u4")[:, :, 0]


def widened(
    start: int, pairs: int, register: Callable[[int], str], keep: Callable[[int, str], list[str]], base: str = "record"
) -> list[str]:
    """Pairs of weights from `start` bytes past `base`: each goes into `register(pair)`, and `keep` follows."""
    steps = []
    for word in range(words_for(pairs, 2)):
        raw, first, second = f"raw{word % 3}", register(2 * word), register(2 * word + 1)
        work = [f"and {first}, {raw}, {HIGH_BYTES}", *keep(2 * word, first)]
        if 2 * word + 1 < pairs:
            work += [f"slli {raw}, {raw}, 8", f"and {second}, {raw}, {HIGH_BYTES}", *keep(2 * word + 1, second)]
        steps.append(Step([f"l32i {raw}, {base}, {start + 4 * word}"], work))
    return overlapped(steps)


def widened_into(pointer: str, start: int, pairs: int) -> Lines:
    """Pairs of weights from `start` bytes into `record`, stored at `pointer`, which may move."""

    def piece(count: int, base: str) -> list[str]:
        return widened(start, count, lambda _: "pair", lambda pair, name: [f"s32i {name}, {pointer}, {4 * pair}"], base)

    trips, rest = divmod(pairs, PAIRS_PER_TRIP)
    if pairs <= 2 * PAIRS_PER_TRIP:
        return piece(pairs, "record")
    trip = [*piece(PAIRS_PER_TRIP, "from"), *advance("from", 2 * PAIRS_PER_TRIP), *advance(pointer, 4 * PAIRS_PER_TRIP)]
    return ["mov from, record", *repeated(trips, trip), *piece(rest, "from")]
