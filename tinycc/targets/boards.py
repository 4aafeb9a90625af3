"""Reads boards from TOML: the built-in ones, and users' own."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinycc.errors import TinyccError
from tinycc.targets.target import Target
from tinycc.toml_file import read_toml

BUILT_IN = Path(__file__).with_name("boards.toml")

TEXTS = ("chip", "name", "description", "weights_section")
NUMBERS = {"ram_kb": 1 << 20, "slow_ram_kb": 1 << 20, "flash_kb": 1 << 20, "clock_mhz": 10_000, "active_mw": 100_000}
"""The greatest of each, which catches a figure given in bytes or hertz."""
REQUIRED = ("chip", "ram_kb", "flash_kb")


@dataclass(frozen=True)
class Board(Target):
    is_board: bool = True
    weights_section: str | None = None
    """Where constants must be put to stay in flash, if not in the usual place."""


def read_boards(path: Path, chips: Mapping[str, Target]) -> list[Board]:
    """The file holds one board's keys, or a table of them for each board."""
    document = read_toml(path, "board file")
    has_tables = document and all(isinstance(value, dict) for value in document.values())
    tables = document if has_tables else {path.stem: document}
    try:
        return [_board(name, table, chips) for name, table in tables.items()]
    except ValueError as error:
        raise TinyccError(f"cannot use the board file {path}: {error}; docs/targets.md has an example") from None


def _board(name: str, table: Mapping[str, Any], chips: Mapping[str, Target]) -> Board:
    for key, value in table.items():
        _check(key, value)
    if missing := [key for key in REQUIRED if key not in table]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    if not (chip := chips.get(table["chip"].strip().lower())):
        raise ValueError(f"there is no chip {table['chip']!r}, only {', '.join(chips)}")

    def scaled(key: str, unit: int) -> int | None:
        return round(table[key] * unit) if key in table else None

    return Board(
        table.get("name", name),
        table.get("description", f"a board with {chip.name}"),
        chip.isa,
        ram_bytes=scaled("ram_kb", 1024),
        flash_bytes=scaled("flash_kb", 1024),
        clock_hz=scaled("clock_mhz", 10**6),
        slow_ram_bytes=scaled("slow_ram_kb", 1024),
        active_milliwatts=table.get("active_mw"),
        weights_section=table.get("weights_section"),
    )


def _check(key: str, value: object) -> None:
    if key in TEXTS:
        if not isinstance(value, str) or (key != "description" and not (value.strip() and value.isprintable())):
            raise ValueError(f"{key} takes one line of text in quotes, not {value!r}")
    elif key in NUMBERS:
        least = 0 if key == "slow_ram_kb" else 0.1
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= NUMBERS[key]:
            raise ValueError(f"{key} takes a number from {least} to {NUMBERS[key]} with no quotes, not {value!r}")
    else:
        raise ValueError(f"it has the key {key!r}, and the keys are {', '.join([*TEXTS, *NUMBERS])}")
