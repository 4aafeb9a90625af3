"""Arm Cortex-M cores with the DSP extension."""

from dataclasses import replace
from functools import partial

from tinycc.targets.chip import Chip
from tinycc.targets.cortex_m.assembler import M4, M7
from tinycc.targets.cortex_m.guards import DSP_GUARD
from tinycc.targets.cortex_m.kernels import tuned_kernels
from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.target import InstructionSet

CORTEX_M7 = InstructionSet(
    M7.name,
    ArmToolchain(M7.name, "fpv5-d16", "mps2-an500", 0x60000000),
    partial(tuned_kernels, M7),
    DSP_GUARD,
    peak_macs=3,
    plain_cost=1.0,
)
CORTEX_M4 = InstructionSet(
    M4.name,
    ArmToolchain(M4.name, "fpv4-sp-d16", "mps2-an386", 0x21000000),
    partial(tuned_kernels, M4),
    DSP_GUARD,
    peak_macs=3,
    plain_cost=M4.prices.operation,
    copy_cost=0.7,
)
CORTEX_M33 = replace(
    CORTEX_M4,
    name="cortex-m33",
    toolchain=ArmToolchain(
        "cortex-m33", "fpv5-sp-d16", "mps2-an505", 0x80000000, 0x10000000, range(0x38000000, 0x38400000)
    ),
)


def cortex_m_for(chip: Chip) -> InstructionSet:
    if "dual-issue" in chip.features:
        return CORTEX_M7
    return CORTEX_M33 if "armv8" in chip.features else CORTEX_M4
