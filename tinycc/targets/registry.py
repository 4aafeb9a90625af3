"""Finds a target by name."""

import os
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from tinycc.errors import TinyccError
from tinycc.targets.boards import BUILT_IN, read_boards
from tinycc.targets.chip import Chip, built_in_chips
from tinycc.targets.parts import chip_of_part, plain
from tinycc.targets.target import InstructionSet, Target

INSTRUCTION_SETS = {
    "c99": "tinycc.targets.host:plain_c_for",
    "thumb1": "tinycc.targets.thumb1:thumb1_for",
    "thumb2": "tinycc.targets.cortex_m:cortex_m_for",
    "helium": "tinycc.targets.helium:helium_for",
    "rv32im": "tinycc.targets.riscv:riscv_for",
    "xtensa": "tinycc.targets.xtensa:xtensa_for",
    "xtensa-pie": "tinycc.targets.esp32s3:vectors_for",
}
"""By the name that chips.toml uses: the function that gives the kernels and tools for a chip with certain features.

Only the one that is needed is imported, which keeps a compile quick."""

CHIPS = {chip.name: chip for chip in built_in_chips()}


@cache
def instruction_set(chip: Chip) -> InstructionSet:
    make: Callable[[Chip], InstructionSet] = resolve_name(INSTRUCTION_SETS[chip.instruction_set])
    return make(chip)


def all_targets() -> list[Target]:
    return [*map(_chip_target, CHIPS.values()), *read_boards(BUILT_IN, CHIPS, instruction_set)]


def find_target(name: str | os.PathLike[str]) -> Target:
    """A chip, a part number, a built-in board, or the board in a .toml file."""
    name = os.fspath(name)
    if name.lower().endswith(".toml"):
        board, *others = read_boards(Path(name), CHIPS, instruction_set)
        if others:
            raise TinyccError(f"{name} holds {len(others) + 1} boards; give each a file of its own")
        return board
    if named := next((chip for chip in CHIPS.values() if plain(chip.name) == plain(name)), None):
        return _chip_target(named)
    if boards := read_boards(BUILT_IN, CHIPS, instruction_set, lambda board: plain(board) == plain(name)):
        return boards[0]
    targets = {plain(target.name): target for target in all_targets()}
    # A board's name may start with its part's, and a slip in it must not quietly drop the board's budgets.
    is_board_slip = any(targets[x].is_board for x in get_close_matches(plain(name), targets, cutoff=0.92))
    if (chip := chip_of_part(name)) and not is_board_slip:
        return targets[plain(chip)]
    hint = f" Did you mean {guess.name}?" if (guess := _meant(plain(name), targets)) else ""
    names = ", ".join(target.name for target in targets.values())
    raise TinyccError(
        f"there is no target {name!r}.{hint} Give a part number, a board's .toml file, or one of {names}. "
        "portable suits any 32-bit chip"
    )


def _meant(name: str, targets: Mapping[str, Target]) -> Target | None:
    """A near name with the same model number, since another number is another core: an M0 is no slip for an M7."""
    for near in get_close_matches(name, targets):
        number, near_number = (re.sub(r"^[a-z]*?(?=[a-z]?\d|$)", "", x) for x in (name, near))
        is_cut_short = targets[near].is_board and number and near_number.startswith(number)
        if sorted(number) == sorted(near_number) or is_cut_short:
            return targets[near]
    return None


def _chip_target(chip: Chip) -> Target:
    return Target.of_chip(chip, instruction_set(chip))
