"""Finds a target by name."""

import os
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path

from tinycc.errors import TinyccError
from tinycc.targets.boards import BUILT_IN, Board, read_boards
from tinycc.targets.chip import Chip, built_in_chips
from tinycc.targets.cortex_m import cortex_m_for
from tinycc.targets.esp32s3 import with_vectors
from tinycc.targets.helium import helium_for
from tinycc.targets.host import PLAIN_C
from tinycc.targets.parts import chip_of_part, plain
from tinycc.targets.riscv import riscv_for
from tinycc.targets.target import InstructionSet, Target
from tinycc.targets.thumb1 import thumb1_for
from tinycc.targets.xtensa import xtensa_for

INSTRUCTION_SETS: dict[str, Callable[[Chip], InstructionSet]] = {
    "c99": lambda chip: PLAIN_C,
    "thumb1": thumb1_for,
    "thumb2": cortex_m_for,
    "helium": helium_for,
    "rv32im": riscv_for,
    "xtensa": lambda chip: with_vectors(xtensa_for(chip)) if "pie" in chip.features else xtensa_for(chip),
}
"""By the name that chips.toml uses: the kernels and the tools for a chip with those features."""

CHIPS = [Target.of_chip(chip, INSTRUCTION_SETS[chip.instruction_set](chip)) for chip in built_in_chips()]


def all_targets() -> list[Target]:
    return [*CHIPS, *_boards(BUILT_IN)]


def find_target(name: str | os.PathLike[str]) -> Target:
    """A chip, a part number, a built-in board, or the board in a .toml file."""
    name = os.fspath(name)
    if name.lower().endswith(".toml"):
        board, *others = _boards(Path(name))
        if others:
            raise TinyccError(f"{name} holds {len(others) + 1} boards; give each a file of its own")
        return board
    targets = {plain(target.name): target for target in all_targets()}
    if target := targets.get(plain(name)):
        return target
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


def _boards(path: Path) -> list[Board]:
    return read_boards(path, {chip.name: chip for chip in CHIPS})
