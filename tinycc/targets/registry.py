"""Finds a target by name."""

import os
from difflib import get_close_matches
from pathlib import Path

from tinycc.errors import TinyccError
from tinycc.targets.boards import BUILT_IN, Board, read_boards
from tinycc.targets.cortex_m import CORTEX_M4, CORTEX_M7
from tinycc.targets.host import PLAIN_C
from tinycc.targets.target import Target
from tinycc.targets.xtensa import XTENSA

KIB, MIB, MHZ = 1 << 10, 1 << 20, 10**6

CHIPS = (
    Target("host", "this machine, plain C99", PLAIN_C),
    Target("portable", "any 32-bit chip, plain C99", PLAIN_C),
    Target("cortex-m7", "Arm Cortex-M7 with DSP; sizes of an STM32H743", CORTEX_M7, 512 * KIB, 2 * MIB, 480 * MHZ),
    Target("cortex-m4", "Arm Cortex-M4 with DSP; sizes of an STM32F407", CORTEX_M4, 128 * KIB, 1 * MIB, 168 * MHZ),
    Target("esp32", "ESP32 with MAC16; its static DRAM", XTENSA, 160 * KIB, 4 * MIB, 240 * MHZ),
    Target("esp32s3", "ESP32-S3 with MAC16", XTENSA, 320 * KIB, 8 * MIB, 240 * MHZ),
)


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
