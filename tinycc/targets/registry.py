"""Finds a target by name."""

from difflib import get_close_matches

from tinycc.errors import TinyccError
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
    return list(CHIPS)


def find_target(name: str) -> Target:
    targets = {target.name: target for target in all_targets()}
    if target := targets.get(name.lower()):
        return target
    guesses = "".join(f" Did you mean {guess}?" for guess in get_close_matches(name.lower(), targets, n=1))
    raise TinyccError(f"there is no target {name!r}.{guesses} The targets are {', '.join(targets)}")
