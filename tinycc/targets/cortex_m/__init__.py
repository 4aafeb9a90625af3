"""Arm Cortex-M cores with the DSP extension."""

from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.target import InstructionSet

GUARD = (
    "defined(__GNUC__) && defined(__ELF__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARMEL__)"
)

CORTEX_M7 = InstructionSet(
    "cortex-m7", ArmToolchain("cortex-m7", "fpv5-d16", "mps2-an500", 0x60000000), guard=GUARD, plain_cost=0.8
)
CORTEX_M4 = InstructionSet(
    "cortex-m4", ArmToolchain("cortex-m4", "fpv4-sp-d16", "mps2-an386", 0x21000000), guard=GUARD, plain_cost=1.4
)
