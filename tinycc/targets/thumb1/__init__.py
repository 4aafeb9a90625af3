"""Arm Cortex-M cores with no DSP extension. The kernels use only the Cortex-M0's instructions, which every core has."""

from dataclasses import replace
from functools import partial

from tinycc.targets.chip import Chip
from tinycc.targets.cortex_m.guards import CORTEX_M_GUARD
from tinycc.targets.scalar import tuned_kernels
from tinycc.targets.target import InstructionSet
from tinycc.targets.thumb1.machine import THUMB1
from tinycc.targets.thumb1.toolchain import M0PLUS_TOOLCHAIN, M3_TOOLCHAIN

CORTEX_M0PLUS = InstructionSet(
    "cortex-m0plus",
    M0PLUS_TOOLCHAIN,
    partial(tuned_kernels, THUMB1),
    CORTEX_M_GUARD,
    plain_cost=2.6,
    software_float_cost=32,
    copy_cost=THUMB1.prices.staged_byte,
)
CORTEX_M3 = replace(CORTEX_M0PLUS, name="cortex-m3", toolchain=M3_TOOLCHAIN, plain_cost=1.5, software_float_cost=12)


def thumb1_for(chip: Chip) -> InstructionSet:
    return CORTEX_M3 if "armv7" in chip.features else CORTEX_M0PLUS
