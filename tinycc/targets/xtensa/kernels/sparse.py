"""Dense layers with most weights zero: each stored weight finds its input by a 4-bit step from the one before.

A row has its constants and its groups in `words`, and its counts and its remaining pairs in `bytes`. A group is a word
of eight steps and two words of weights; a pair is a byte of two steps and two weights.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, pack_bits, sparse_matrix
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.instructions import Step, advance, offset, overlapped
from tinycc.targets.xtensa.kernels.pixels import each_pixel, pixel_stride, pixels_in
from tinycc.targets.xtensa.loops import Lines, loop, unrolled, until
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.staging import SIGN_BITS, UNSIGNED
from tinycc.targets.xtensa.weights import HIGH_BYTES, packed

STEP_BITS, SHIFT_BITS = 4, 5
GROUP, MOST_GROUPS = 8, 255
C_CODE_BYTES = 40


def _entry(index: int, staged: bool, widen: list[str], weight: str, half: str) -> Step:
    x = f"x{index % 3}"
    find = [f"extui {x}, steps, {STEP_BITS * index}, {STEP_BITS}", f"add at, at, {x}", f"l8ui {x}, at, 0"]
    return Step(find, [*widen, *[f"sext {x}, {x}, 7"] * (not staged), f"mula.aa.l{half} {x}, {weight}"])


def _group(staged: bool) -> list[str]:
    mask, lift = f"and pair, raw, {HIGH_BYTES}", "slli raw, raw, 8"
    widen = [[mask], [], [lift, mask, "l32i raw, words, 8"], [], [mask], [], [lift, mask], []]
    entries = [_entry(index, staged, widen[index], "pair", "lh"[index % 2]) for index in range(GROUP)]
    entries.append(Step(["l32i steps, words, 12"], []))  # The next group's, or one of the row's constants.
    return ["l32i raw, words, 4", *overlapped(entries), "addi words, words, 12"]


def _pair(staged: bool) -> list[str]:
    entries = [
        _entry(index, staged, [f"slli {name}, {name}, 8"], name, "l") for index, name in enumerate(("raw", "pair"))
    ]
    loads = ["l8ui steps, bytes, 0", "l8ui raw, bytes, 1", "l8ui pair, bytes, 2", "addi bytes, bytes, 3"]
    return [*loads, *overlapped(entries)]


def _constants_around(epilogue: Epilogue) -> tuple[list[str], list[str]]:
    """Those before a row's groups and those after. The shift shares a byte with the number of pairs."""
    fields, early = [name for name in epilogue.fields if name != "shift"], int(epilogue.headroom is None)
    return fields[:early], fields[early:]


@cache
def _function(epilogue: Epilogue, channels: int, staged: bool) -> Function:
    def load(names: list[str]) -> list[str]:
        return [*(f"l32i {name}, words, {4 * n}" for n, name in enumerate(names)), *advance("words", 4 * len(names))]

    (before, after), size = _constants_around(epilogue), epilogue.dtype.itemsize
    row: Lines = [
        *("l8ui groups, bytes, 0", "l8ui pairs, bytes, 1", *load(before), "addi bytes, bytes, 2"),
        *("l32i steps, words, 0", "ssr pairs", f"srli pairs, pairs, {SHIFT_BITS}", "mov at, x", *epilogue.start()),
        loop("groups", _group(staged), lambda counts: counts["groups"] / channels),
        loop("pairs", _pair(staged), lambda counts: counts["pairs"] / channels),
        *(*load(after), *epilogue.take(), *epilogue.finish("y"), *advance("y", size)),
    ]
    body: Lines = [*offset("end", "y", channels * size), until("y", "end", row, lambda _: channels)]
    parameters = f"{c_type(epilogue.dtype)} *y, const void *x, const uint32_t *words, const uint8_t *bytes"
    return Function(
        "sparse", parameters, f"{channels} outputs, each of groups of {GROUP} entries and then pairs.", body
    )


def _constants(blocks: Blocks, requantizer: Requantizer, staged: bool) -> dict[str, Array]:
    entries, epilogue = blocks.entries(STEP_BITS, 2), requantizer.epilogue
    table = requantizer.table(requantizer.layer.input.zero_point + UNSIGNED * staged)
    before, after = (table[:, list(map(epilogue.fields.index, names))] for names in _constants_around(epilogue))
    groups, left = np.divmod(entries.counts, GROUP)
    grouped = np.repeat(np.tile([True, False], len(groups)), np.stack([groups * GROUP, left], axis=1).ravel())
    deltas, values = entries.deltas, entries.values.ravel()
    steps = pack_bits(deltas[grouped].reshape(-1, GROUP), STEP_BITS).view("<u4")
    words = np.concatenate([steps, packed(values[grouped].reshape(-1, GROUP))], axis=1)
    pairs = [pack_bits(deltas[~grouped].reshape(-1, 2), STEP_BITS), values[~grouped].reshape(-1, 2).view(np.uint8)]
    counts = np.stack([groups, left // 2 << SHIFT_BITS | requantizer.constants["shift"]], axis=1).astype(np.uint8)
    row_words = np.split(words.ravel(), 3 * np.cumsum(groups)[:-1])
    row_bytes = np.split(np.concatenate(pairs, axis=1).ravel(), 3 * np.cumsum(left // 2)[:-1])
    return {
        "words": np.concatenate([x for row in zip(before, row_words, after, strict=True) for x in row]),
        "bytes": np.concatenate([x for row in zip(counts, row_bytes, strict=True) for x in row]),
    }


def _flip_signs(count: int) -> list[str]:
    steps = [
        Step([f"l32i v{n}, x, {4 * n}"], [f"xor v{n}, v{n}, {SIGN_BITS}", f"s32i v{n}, to, {4 * n}"])
        for n in range(count)
    ]
    return [*overlapped(steps), *advance("x", 4 * count), *advance("to", 4 * count)]


UNSIGN = Function(
    "unsign", "void *to, const int8_t *x, int count", "Adds 128 to words of bytes.", unrolled("count", 4, _flip_signs)
)


def sparse_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, stride = requantizer.layer, pixel_stride(requantizer.layer)
    if stride is None or (matrix := sparse_matrix(layer)) is None:
        return
    blocks = Blocks(matrix)
    counts = blocks.counts(STEP_BITS, 2)
    if counts.max() // GROUP <= MOST_GROUPS:
        for staged in (False, True)[: 1 + (stride % 4 == layer.reduction % 4 == 0)]:
            yield _kernel(requantizer, blocks, counts, staged)


def _kernel(requantizer: Requantizer, blocks: Blocks, counts: Array, staged: bool) -> Kernel:
    """Inputs that are `staged` as unsigned bytes need no sign extension."""
    layer, words = requantizer.layer, requantizer.layer.reduction // 4
    function = _function(requantizer.epilogue, len(counts), staged)
    functions = [*[UNSIGN] * staged, function]

    def generate() -> Code:
        call = f"{function.name}(y, {'scratch' if staged else 'x0'}, words, bytes);"
        body = each_pixel(layer, pixel_stride(layer), f"{UNSIGN.name}(scratch, x0, {words});" * staged, call)
        return code(body, functions, **_constants(blocks, requantizer, staged))

    groups, left = (int(part.sum()) for part in np.divmod(counts, GROUP))
    each = staged * UNSIGN.cost(count=words) + function.cost(groups=groups, pairs=left // 2)
    row_bytes = 2 + 4 * sum(map(len, _constants_around(requantizer.epilogue)))
    return Kernel(
        "MAC16, sparse" + ", on unsigned inputs" * staged,
        generate,
        lambda rows: each * pixels_in(layer, rows),
        weight_bytes=int(counts.sum()) * 3 // 2 + len(counts) * row_bytes,
        code_bytes=C_CODE_BYTES + sum(x.code_bytes for x in functions),
        scratch_bytes=4 * words * staged,
        weight_format=compressed_format(STEP_BITS),
    )
