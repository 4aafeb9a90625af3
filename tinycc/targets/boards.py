"""Reads boards from TOML: the built-in ones, and users' own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from tinycc.errors import TinyccError
from tinycc.targets.chip import Chip
from tinycc.targets.parts import chip_of_part
from tinycc.targets.target import InstructionSet, Target
from tinycc.toml_file import as_record, read_toml

BUILT_IN = Path(__file__).with_name("boards.toml")

Line = Annotated[str, Meta(pattern=r"\A(?!\s*\Z)[^\x00-\x1f\x7f-\x9f]+\Z")]
Kilobytes = Annotated[float, Meta(ge=0.1, le=1 << 20)]


@dataclass(frozen=True)
class _Keys:
    """Of a board file. The upper bounds catch a figure given in bytes or hertz."""

    chip: Line
    ram_kb: Kilobytes
    flash_kb: Kilobytes
    name: Line | None = None
    description: str | None = None
    weights_section: Line | None = None
    flash_mode: Line | None = None
    code_in_ram: bool = False
    octal_psram: bool = False
    slow_ram_kb: Annotated[float, Meta(ge=0, le=1 << 20)] | None = None
    clock_mhz: Annotated[float, Meta(ge=0.1, le=10_000)] | None = None
    active_mw: Annotated[float, Meta(ge=0.1, le=100_000)] | None = None


@dataclass(frozen=True)
class Board(Target):
    is_board: bool = True
    weights_section: str | None = None
    """Where constants must be put to stay in flash, if not in the usual place."""
    code_in_ram: bool = False
    """Whether start-up copies the code to the memory that holds the arena."""


def read_boards(
    path: Path,
    chips: Mapping[str, Chip],
    instruction_set: Callable[[Chip], InstructionSet],
    is_wanted: Callable[[str], bool] = lambda name: True,
) -> list[Board]:
    """The file holds one board's keys, or a table of them for each board."""
    document = read_toml(path, "board file")
    has_tables = document and all(isinstance(value, dict) for value in document.values())
    tables = document if has_tables else {path.stem: document}
    try:
        return [_board(name, table, chips, instruction_set) for name, table in tables.items() if is_wanted(name)]
    except ValueError as error:
        raise TinyccError(f"cannot use the board file {path}: {error}; docs/targets.md has an example") from None


def _board(
    name: str, table: Mapping[str, Any], chips: Mapping[str, Chip], instruction_set: Callable[[Chip], InstructionSet]
) -> Board:
    keys = as_record(table, _Keys)
    if not (chip := chips.get(keys.chip.strip().lower()) or chips.get(chip_of_part(keys.chip) or "")):
        raise ValueError(f"there is no chip {keys.chip!r}, only {', '.join(chips)}")
    if keys.flash_mode and keys.flash_mode not in chip.flash_modes:
        modes = ", ".join(chip.flash_modes) or "none"
        raise ValueError(f"{chip.name} has no flash_mode {keys.flash_mode!r}; its modes are: {modes}")
    return Board(
        keys.name or name,
        keys.description or f"a board with {chip.name}",
        chip,
        instruction_set(chip),
        ram_bytes=_scaled(keys.ram_kb, 1024),
        flash_bytes=_scaled(keys.flash_kb, 1024),
        clock_hz=_scaled(keys.clock_mhz, 10**6),
        slow_ram_bytes=_scaled(keys.slow_ram_kb, 1024),
        active_milliwatts=keys.active_mw,
        flash_mode=keys.flash_mode,
        octal_psram=keys.octal_psram,
        weights_section=keys.weights_section,
        code_in_ram=keys.code_in_ram,
    )


def _scaled(amount: float | None, unit: int) -> int | None:
    return None if amount is None else round(amount * unit)
