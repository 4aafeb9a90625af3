"""The ESP32 and ESP32-S3: Xtensa cores with the MAC16 unit and zero-overhead loops."""

from dataclasses import replace

from tinycc.targets.chip import Chip
from tinycc.targets.target import InstructionSet, RamSections
from tinycc.targets.xtensa.espressif import installed_toolchain
from tinycc.targets.xtensa.guards import MAC16_GUARD, PSRAM_ERRATUM
from tinycc.targets.xtensa.kernels import tuned_kernels
from tinycc.targets.xtensa.routines import PRICES

XTENSA = InstructionSet(
    name="xtensa",
    toolchain=installed_toolchain("esp32"),
    kernels=tuned_kernels,
    guard=MAC16_GUARD,
    erratum=PSRAM_ERRATUM,
    ram_sections=RamSections(constants=".dram1", code=".iram1"),
    plain_cost=PRICES.operation,
    copy_cost=PRICES.staged_byte,
)


def xtensa_for(chip: Chip) -> InstructionSet:
    return replace(XTENSA, toolchain=installed_toolchain("esp32s3" if "pie" in chip.features else "esp32"))
