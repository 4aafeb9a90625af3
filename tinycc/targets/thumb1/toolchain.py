"""Runs a Cortex-M0+ or M3 in QEMU, and counts cycles by the table in each core's manual."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.qemu.trace import Edge, counts, record
from tinycc.targets.toolchain import Count

_M3_CYCLES = {"mla": 2, "mls": 2, "smull": 4, "umull": 4, "smlal": 5, "umlal": 5, "sdiv": 7, "udiv": 7}
"""Where the time depends on the operands, the middle of its range."""


@dataclass(frozen=True, kw_only=True)
class TimedToolchain(ArmToolchain):
    block_cycles: Callable[[Sequence[str]], int]
    refill_cycles: int
    """Of the pipeline, after a jump."""
    emulator_options: tuple[str, ...] = ()

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        trace = record(self._emulator(firmware), work, seconds)

        def cycles(edge: Edge) -> int:
            return self.block_cycles(trace.block(edge[1])) + (self.refill_cycles if trace.jumps(edge) else 0)

        return counts(trace, work, lambda edges: {edge: cycles(edge) for edge in edges})

    def _emulator(self, firmware: Path) -> list[str | Path]:
        return [*super()._emulator(firmware), *self.emulator_options]


def _listed_registers(line: str) -> int:
    return line.count(",", line.index("{")) + 1 if "{" in line else 0


def _m0plus_cycles(lines: Sequence[str]) -> int:
    """With the single-cycle multiplier."""
    slow = sum(line.startswith(("ldr", "str", "bl ")) or line.endswith("pc}") for line in lines)
    return len(lines) + slow + sum(map(_listed_registers, lines))


def _m3_cycles(lines: Sequence[str]) -> int:
    """A load takes two cycles, or one right after another."""
    cycles = 0
    for before, line in pairwise(["", *lines]):
        cycles += next((each for name, each in _M3_CYCLES.items() if line.startswith(name)), 1)
        cycles += _listed_registers(line) + line.startswith(("ldrd", "strd"))
        cycles += line.startswith("ldr") and not before.startswith("ldr")
    return cycles


M0PLUS_TOOLCHAIN = TimedToolchain(
    "cortex-m0plus",
    None,
    "microbit",  # A true Armv6-M, on which Thumb-2 and unaligned accesses fault.
    0x20400000,
    block_cycles=_m0plus_cycles,
    refill_cycles=1,
    emulator_options=("-global", f"nrf51-soc.sram-size={32 << 20}", "-global", f"nrf51-soc.flash-size={4 << 20}"),
)
M3_TOOLCHAIN = TimedToolchain("cortex-m3", None, "mps2-an385", 0x21000000, block_cycles=_m3_cycles, refill_cycles=2)
