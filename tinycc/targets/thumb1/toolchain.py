"""Runs on QEMU's micro:bit, a true Armv6-M: Thumb-2 and unaligned accesses fault."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.qemu.trace import Edge, Trace, counts, record
from tinycc.targets.toolchain import Count

MEMORY_SIZES = {"sram": 32 << 20, "flash": 4 << 20}


@dataclass(frozen=True)
class M0PlusToolchain(ArmToolchain):
    cpu: str = "cortex-m0plus"
    fpu: None = None
    machine: str = "microbit"
    large_memory: int = 0x20400000

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        trace = record(self._emulator(firmware), work, seconds)
        return counts(trace, work, lambda edges: {edge: _block_cycles(trace, edge) for edge in edges})

    def _emulator(self, firmware: Path) -> list[str | Path]:
        sizes = [word for name, size in MEMORY_SIZES.items() for word in ("-global", f"nrf51-soc.{name}-size={size}")]
        return [*super()._emulator(firmware), *sizes]


def _block_cycles(trace: Trace, edge: Edge) -> int:
    """By Arm's manual, with the single-cycle multiplier. A jump refills the pipeline, which takes one more."""
    return sum(map(_cycles, trace.block(edge[1]))) + trace.jumps(edge)


def _cycles(line: str) -> int:
    if "{" in line:
        registers = line[line.index("{") :]
        return 2 + registers.count(",") + ("pc" in registers)
    return 2 if line.startswith(("ldr", "str", "bl ")) else 1
