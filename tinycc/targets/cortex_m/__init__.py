"""Arm Cortex-M cores with the DSP extension."""

from functools import partial

from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.kernels import tuned_kernels
from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.target import InstructionSet

_NEEDED = ("__GNUC__", "__ELF__", "__ARMEL__", "__ARM_FEATURE_DSP", "__ARM_ARCH_PROFILE")
_EXCLUDED = ("__ARM_RWPI", "__ARM_FEATURE_BTI_DEFAULT")
"""Routines borrow r9, where an interrupt might expect the static base, and they start with no landing pad."""
GUARD = " && ".join(
    [*(f"defined({x})" for x in _NEEDED), *(f"!defined({x})" for x in _EXCLUDED), "__ARM_ARCH_PROFILE == 'M'"]
)

CORTEX_M7 = InstructionSet(
    Core.M7.value,
    ArmToolchain(Core.M7.value, "fpv5-d16", "mps2-an500", 0x60000000),
    partial(tuned_kernels, Core.M7),
    GUARD,
    peak_macs=3,
    plain_cost=1.0,
    flash_cost=0.5,
)
CORTEX_M4 = InstructionSet(
    Core.M4.value,
    ArmToolchain(Core.M4.value, "fpv4-sp-d16", "mps2-an386", 0x21000000),
    partial(tuned_kernels, Core.M4),
    GUARD,
    peak_macs=3,
    plain_cost=Core.M4.operations(1),
    copy_cost=0.7,
    flash_cost=0.25,
)
