"""The ESP32-S3's 128-bit vector unit, PIE. Its kernels compete with the scalar ones, which also stand in for them."""

from dataclasses import replace

from tinycc.targets.chip import Chip
from tinycc.targets.esp32s3.kernels import vector_kernels
from tinycc.targets.esp32s3.vectors import LANES, PRICES
from tinycc.targets.target import InstructionSet
from tinycc.targets.xtensa import xtensa_for


def vectors_for(chip: Chip) -> InstructionSet:
    scalar = xtensa_for(chip)
    return replace(
        scalar,
        kernels=lambda node: [*vector_kernels(node), *scalar.kernels(node)],
        peak_macs=LANES,
        copy_cost=PRICES.staged_byte,
    )
