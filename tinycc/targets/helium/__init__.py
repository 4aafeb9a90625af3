"""The Cortex-M55 and M85, which have Helium: 128-bit vectors. The DSP kernels take the layers that these do not."""

from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.targets.chip import Chip
from tinycc.targets.cortex_m.assembler import M4
from tinycc.targets.cortex_m.guards import DSP_GUARD
from tinycc.targets.cortex_m.kernels import tuned_kernels
from tinycc.targets.helium.assembler import PRICES
from tinycc.targets.helium.kernels import helium_kernels
from tinycc.targets.helium.toolchain import HeliumToolchain
from tinycc.targets.target import InstructionSet


def helium_for(chip: Chip) -> InstructionSet:
    core = "cortex-m85" if "dual-issue" in chip.features else "cortex-m55"
    return InstructionSet(
        core,
        HeliumToolchain(modelled_cpu=core),
        _kernels,
        DSP_GUARD,
        peak_macs=8,
        plain_cost=PRICES.operation,
        copy_cost=PRICES.staged_byte,
    )


def _kernels(node: Node) -> list[Kernel]:
    found = list(helium_kernels(node))
    return [*found, *tuned_kernels(M4, node, only_simple=bool(found))]
