"""Builds with GCC and runs on QEMU's MPS2 boards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinycc.targets.cortex_m.profiler import profile
from tinycc.targets.toolchain import BOARD_HEADERS, Count, call, missing_packages

BOARD = Path(__file__).with_name("board")
COMPILER = "arm-none-eabi-gcc"
EMULATOR = "qemu-system-arm"


@dataclass(frozen=True)
class ArmToolchain:
    cpu: str
    fpu: str
    machine: str
    large_memory: int
    """The address of the machine's 16 MB of RAM."""

    def missing(self) -> list[str]:
        packages = missing_packages({COMPILER: "gcc-arm-none-eabi", EMULATOR: "qemu-system-arm"})
        lacks_newlib = "gcc-arm-none-eabi" in packages or not self._has_newlib()
        return packages + ["libnewlib-arm-none-eabi"] * lacks_newlib

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        firmware = work / "firmware.elf"
        core = [f"-mcpu={self.cpu}", "-mthumb", f"-mfpu={self.fpu}"]
        if not any(flag.startswith("-mfloat-abi") for flag in flags):  # Given two, GCC links the wrong libraries.
            core.append("-mfloat-abi=hard")
        sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
        board = ["-nostartfiles", "--specs=rdimon.specs", f"-Wl,--defsym=large_memory={self.large_memory:#x}"]
        inputs: list[str | Path] = ["-I", BOARD_HEADERS, "-T", BOARD / "board.ld", BOARD / "board.c", *sources]
        call([COMPILER, *core, *sections, *board, *flags, *inputs, "-lm", "-o", firmware], work)
        return firmware

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        call(self._emulator(firmware), work, seconds)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        return profile(self._emulator(firmware), self.cpu, work, seconds)

    def _emulator(self, firmware: Path) -> list[str | Path]:
        devices = [word for device in ("display", "serial", "monitor", "nic") for word in (f"-{device}", "none")]
        return [EMULATOR, "-M", self.machine, *devices, "-semihosting", "-kernel", firmware]

    @staticmethod
    def _has_newlib() -> bool:
        return Path(call([COMPILER, "-print-file-name=rdimon.specs"], Path()).strip()).is_absolute()
