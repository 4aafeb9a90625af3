"""Weights are bytes in flash. Masks widen them, two at a time, into the halfwords that MAC16 multiplies."""

from collections.abc import Callable

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import WEIGHT_BITS, Epilogue
from tinycc.targets.xtensa.instructions import Step, advance, overlapped
from tinycc.targets.xtensa.loops import Lines, repeated
from tinycc.targets.xtensa.requantizer import Requantizer

HIGH_BYTES, LOW_BYTES = f"#{0xFF00FF00}", f"#{0x00FF00FF}"
TOP_BITS = 0x80008000

PAIRS_PER_TRIP = 16

Keep = Callable[[int, str], list[str]]
"""The code that puts a pair of weights, now in a register, where it will stay."""


def words_for(count: int, per_word: int = 4) -> int:
    return ceil_divide(count, per_word)


def padded(rows: Array, multiple: int) -> Array:
    """With zeros at the end of the last axis."""
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, -rows.shape[-1] % multiple)])


def packed(rows: Array) -> Array:
    """[channels, weights] as words: of every four, the first two are in the high bytes of halfwords."""
    fours = padded(rows, 4).astype(np.uint8).reshape(len(rows), words_for(rows.shape[1]), 4)
    return np.ascontiguousarray(fours[:, :, [2, 0, 3, 1]]).view("<u4")[:, :, 0]


def _have_zero_points(epilogue: Epilogue) -> bool:
    return epilogue.weight_bits != WEIGHT_BITS


def record_words(epilogue: Epilogue, weights: int) -> int:
    return len(epilogue.fields) + _have_zero_points(epilogue) + words_for(weights)


def records(requantizer: Requantizer, added: int, rows: Array) -> Array:
    """For each channel the epilogue's constants, and then its `rows` of weights as `widened` reads them.

    Weights with a zero point are unsigned, and follow a word that takes the zero point from a pair of them.
    """
    parts = [packed(rows)]
    if _have_zero_points(requantizer.epilogue):
        zero = requantizer.layer.weight_zero_points[:, None] + 128
        lift = (0x8000 - (zero << requantizer.epilogue.weight_bits)) * 0x10001
        parts = [lift.astype(np.uint32), packed(padded(rows, 4) + zero)]
    return np.concatenate([requantizer.table(added), *parts], axis=1).ravel()


def _pair(epilogue: Epilogue, name: str, raw: str, second: bool) -> list[str]:
    if not _have_zero_points(epilogue):
        return [*[f"slli {raw}, {raw}, 8"] * second, f"and {name}, {raw}, {HIGH_BYTES}"]
    shift = f"slli {name}, {raw}, 7" if second else f"srli {name}, {raw}, 1"
    centre = [f"add {name}, {name}, lift", f"xor {name}, {name}, ={TOP_BITS}"]
    return [shift, f"and {name}, {name}, ={0x7F807F80}", *centre]


def _pairs(epilogue: Epilogue, base: str, pairs: int, register: Callable[[int], str], keep: Keep) -> list[str]:
    steps, start = [], record_words(epilogue, 0)
    for word in range(words_for(pairs, 2)):
        raw, work = f"raw{word % 3}", []
        for pair in range(2 * word, min(2 * word + 2, pairs)):
            work += [*_pair(epilogue, register(pair), raw, second=pair % 2 == 1), *keep(pair, register(pair))]
        steps.append(Step([f"l32i {raw}, {base}, {4 * (start + word)}"], work))
    return overlapped(steps)


def _load_lift(epilogue: Epilogue) -> list[str]:
    return [f"l32i lift, record, {4 * len(epilogue.fields)}"] * _have_zero_points(epilogue)


def widened(epilogue: Epilogue, pairs: int, register: Callable[[int], str], keep: Keep) -> list[str]:
    """Pairs of weights from `record`: each goes into `register(pair)`, and `keep` follows."""
    return [*_load_lift(epilogue), *_pairs(epilogue, "record", pairs, register, keep)]


def widened_into(epilogue: Epilogue, pairs: int, pointer: str) -> Lines:
    """Pairs of weights from `record`, stored at `pointer`, which may move."""

    def piece(count: int, base: str) -> list[str]:
        return _pairs(epilogue, base, count, lambda _: "pair", lambda n, name: [f"s32i {name}, {pointer}, {4 * n}"])

    if pairs <= 2 * PAIRS_PER_TRIP:
        return [*_load_lift(epilogue), *piece(pairs, "record")]
    trips, rest = divmod(pairs, PAIRS_PER_TRIP)
    trip = [*piece(PAIRS_PER_TRIP, "from"), *advance("from", 2 * PAIRS_PER_TRIP), *advance(pointer, 4 * PAIRS_PER_TRIP)]
    return [*_load_lift(epilogue), "mov from, record", *repeated(trips, trip), *piece(rest, "from")]
