"""Sizes past which input is refused before anything is allocated for it. docs/models.md lists them."""

from tinycc.errors import ModelError

FILE_BYTES = 512 << 20
UNPACKED_BYTES = 1 << 30
TENSOR_BYTES = 256 << 20
RANK = 8
OPERATORS = 20_000
NESTING = 16
LOOP_STEPS = 1_000_000
RESIZED_SIDE = 1_000_000
RANDOM_SAMPLES = 10_000
FOLDING_EFFORT = 20 * 10**9
"""Of computing, while compiling, all that depends on constants alone, in `interpreter.effort`'s units."""
ARENA_BYTES = 1 << 30
"""Generated code counts bytes in 32-bit integers."""


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise ModelError(f"{what} is {amount:,}, past tinycc's limit of {limit:,}; use a smaller model")
