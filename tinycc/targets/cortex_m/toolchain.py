"""Builds with GCC and runs on QEMU's MPS2 and MPS3 boards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinycc.targets.cortex_m.profiler import edge_cycles, if_analyzer_is_installed
from tinycc.targets.qemu import BOARD_FILES, emulator_command
from tinycc.targets.qemu.trace import counts, record
from tinycc.targets.toolchain import Count, call, missing_packages

BOARD = Path(__file__).with_name("board")
COMPILER = "arm-none-eabi-gcc"
EMULATOR = "qemu-system-arm"


@dataclass(frozen=True)
class ArmToolchain:
    cpu: str
    fpu: str | None
    machine: str
    large_memory: int
    """The address of the machine's 16 MB of RAM."""
    code: int = 0
    """Where the core finds its vectors at reset."""
    heap_and_stack: range = range(0x20000000, 0x20400000)

    def missing(self) -> list[str]:
        packages = missing_packages({COMPILER: "gcc-arm-none-eabi", EMULATOR: "qemu-system-arm"})
        lacks_newlib = "gcc-arm-none-eabi" in packages or not self._has_newlib()
        return packages + ["libnewlib-arm-none-eabi"] * lacks_newlib

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        firmware = work / "firmware.elf"
        core = [f"-mcpu={self.cpu}", "-mthumb", *([f"-mfpu={self.fpu}"] if self.fpu else [])]
        if self.fpu and not any(flag.startswith("-mfloat-abi") for flag in flags):  # Two would link wrong libraries.
            core.append("-mfloat-abi=hard")
        sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
        places = {"code_start": self.code, "large_memory": self.large_memory}
        places |= {"end": self.heap_and_stack.start, "stack_top": self.heap_and_stack.stop}
        board = ["-nostartfiles", "--specs=rdimon.specs", *(f"-Wl,--defsym={x}={at:#x}" for x, at in places.items())]
        inputs: list[str | Path] = [*BOARD_FILES, "-T", BOARD / "board.ld", BOARD / "board.c", *sources]
        call([COMPILER, *core, *sections, *board, *flags, *inputs, "-lm", "-o", firmware], work)
        return firmware

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        call(self._emulator(firmware), work, seconds)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        trace = record(self._emulator(firmware), work, seconds)
        return counts(trace, work, if_analyzer_is_installed(lambda edges: edge_cycles(trace, edges, self.cpu, work)))

    def _emulator(self, firmware: Path) -> list[str | Path]:
        return emulator_command(EMULATOR, self.machine, firmware)

    @staticmethod
    def _has_newlib() -> bool:
        return Path(call([COMPILER, "-print-file-name=rdimon.specs"], Path()).strip()).is_absolute()
