"""Finds a target by name."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path

from tinycc.errors import TinyccError
from tinycc.targets.boards import BUILT_IN, Board, read_boards
from tinycc.targets.chip import Chip, built_in_chips
from tinycc.targets.cortex_m import cortex_m_for
from tinycc.targets.esp32s3 import with_vectors
from tinycc.targets.helium import helium_for
from tinycc.targets.host import PLAIN_C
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
    """A chip, a built-in board, or the board in a .toml file. Case and punctuation in a name do not matter."""
    name = os.fspath(name)
    if name.lower().endswith(".toml"):
        board, *others = _boards(Path(name))
        if others:
            raise TinyccError(f"{name} holds {len(others) + 1} boards; give each a file of its own")
        return board
    targets = {_plain(target.name): target for target in all_targets()}
    if target := targets.get(_plain(name)):
        return target
    guesses = "".join(f" Did you mean {targets[guess].name}?" for guess in get_close_matches(_plain(name), targets, 1))
    names = ", ".join(target.name for target in targets.values())
    raise TinyccError(f"there is no target {name!r}.{guesses} Give a board's .toml file, or one of {names}")


def _boards(path: Path) -> list[Board]:
    return read_boards(path, {chip.name: chip for chip in CHIPS})


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
