"""The Cortex-M55 and M85, which have Helium: 128-bit vectors. The DSP kernels take the layers that these do not."""

from dataclasses import replace

from tinycc.targets.chip import Chip
from tinycc.targets.cortex_m import CORTEX_M4
from tinycc.targets.helium.toolchain import HeliumToolchain
from tinycc.targets.target import InstructionSet


def helium_for(chip: Chip) -> InstructionSet:
    core = "cortex-m85" if "dual-issue" in chip.features else "cortex-m55"
    return replace(CORTEX_M4, name=core, toolchain=HeliumToolchain(modelled_cpu=core), peak_macs=8, copy_cost=0.4)
