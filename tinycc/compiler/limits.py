"""Sizes past which input is refused before anything is allocated for it. docs/models.md lists them."""

from tinycc.errors import ModelError

FILE_BYTES = 512 << 20
UNPACKED_BYTES = 1 << 30
TENSOR_BYTES = 256 << 20
RANK = 8
OPERATORS = 20_000
NESTING = 16


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise ModelError(f"{what} is {amount:,}, past tinycc's limit of {limit:,}; use a smaller model")
