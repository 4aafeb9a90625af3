"""Builds with GCC and picolibc, and runs on QEMU's virt machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tinycc.targets.qemu import BOARD_FILES, emulator_command
from tinycc.targets.qemu.trace import Edge, Trace, counts, record
from tinycc.targets.riscv.machine import Timing
from tinycc.targets.toolchain import Count, call, missing_packages

BOARD = Path(__file__).with_name("board")
COMPILER = "riscv64-unknown-elf-gcc"
EMULATOR = "qemu-system-riscv32"
_LOADS = frozenset(("lb", "lbu", "lh", "lhu", "lw", "flw"))


@dataclass(frozen=True)
class RiscvToolchain:
    timing: Timing
    has_fpu: bool = False

    @property
    def core_flags(self) -> list[str]:
        return ["-march=rv32imafc", "-mabi=ilp32f"] if self.has_fpu else ["-march=rv32imc", "-mabi=ilp32"]

    def missing(self) -> list[str]:
        packages = missing_packages({COMPILER: "gcc-riscv64-unknown-elf", EMULATOR: "qemu-system-misc"})
        if "gcc-riscv64-unknown-elf" in packages or not self._has_picolibc():
            packages.append("picolibc-riscv64-unknown-elf")
        return packages

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        firmware = work / "firmware.elf"
        sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
        library = ["-nostartfiles", "--specs=picolibc.specs", "--oslib=semihost"]
        inputs: list[str | Path] = [*BOARD_FILES, "-T", BOARD / "board.ld", BOARD / "start.S", *sources]
        call([COMPILER, *self.core_flags, *sections, *library, *flags, *inputs, "-lm", "-o", firmware], work)
        return firmware

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        call(self._emulator(firmware), work, seconds)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        trace = record(self._emulator(firmware), work, seconds)
        return counts(trace, work, lambda edges: {edge: self._cycles(trace, edge) for edge in edges})

    def _cycles(self, trace: Trace, edge: Edge) -> int:
        """Of the edge's second block."""
        timing, lines = self.timing, [line.replace(",", " ").split() for line in trace.block(edge[1])]
        cycles = len(lines) + (timing.taken_branch - 1) * trace.jumps(edge)
        for mnemonic, *_ in lines:
            if mnemonic.startswith("mulh"):
                cycles += timing.multiply_high - 1
            elif mnemonic.startswith(("div", "rem")):
                cycles += timing.divide - 1
        for (mnemonic, *operands), (_, *next_operands) in pairwise(lines):
            if mnemonic in _LOADS and any(operands[0] == x.rpartition("(")[2].rstrip(")") for x in next_operands):
                cycles += timing.load_to_use - 1
        return cycles

    def _emulator(self, firmware: Path) -> list[str | Path]:
        """Ibex is RV32IMC and no more, so it faults on any other instruction."""
        cpu = "rv32" if self.has_fpu else "lowrisc-ibex"
        return [*emulator_command(EMULATOR, "virt", firmware), "-cpu", cpu, "-bios", "none"]

    @staticmethod
    def _has_picolibc() -> bool:
        return Path(call([COMPILER, "-print-file-name=picolibc.specs"], Path()).strip()).is_absolute()
