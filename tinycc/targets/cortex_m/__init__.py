"""Arm Cortex-M cores with the DSP extension."""

from functools import partial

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
    plain_cost=M4.operations(1),
    copy_cost=0.7,
)
