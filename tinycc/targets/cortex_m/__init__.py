"""Arm Cortex-M cores with the DSP extension."""

from functools import partial

from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.guards import DSP_GUARD
from tinycc.targets.cortex_m.kernels import tuned_kernels
from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.target import InstructionSet

CORTEX_M7 = InstructionSet(
    Core.M7.value,
    ArmToolchain(Core.M7.value, "fpv5-d16", "mps2-an500", 0x60000000),
    partial(tuned_kernels, Core.M7),
    DSP_GUARD,
    peak_macs=3,
    plain_cost=1.0,
    flash_cost=0.5,
)
CORTEX_M4 = InstructionSet(
    Core.M4.value,
    ArmToolchain(Core.M4.value, "fpv4-sp-d16", "mps2-an386", 0x21000000),
    partial(tuned_kernels, Core.M4),
    DSP_GUARD,
    peak_macs=3,
    plain_cost=Core.M4.operations(1),
    copy_cost=0.7,
    flash_cost=0.25,
)
