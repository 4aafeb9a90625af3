"""What the rest of tinycc knows about an instruction set and about a chip."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.kernel.guards import ANY_BUILD, Erratum, Guard
from tinycc.targets.chip import Chip, Memory, Setup
from tinycc.targets.toolchain import Toolchain


class RamSections(NamedTuple):
    """The linker sections that start-up code copies from flash to RAM."""

    constants: str = ".data"
    code: str = ""
    """None is named where code gains nothing from it."""


@dataclass(frozen=True)
class InstructionSet:
    name: str
    toolchain: Toolchain

    kernels: Callable[[Node], Iterable[Kernel]] = lambda node: ()
    """Tuned kernels for a node, each right for every input. They compete with plain C on cost."""

    guard: Guard = ANY_BUILD
    """What every tuned kernel needs of the build. Plain C takes over elsewhere."""

    erratum: Erratum | None = None

    ram_sections: RamSections = RamSections()  # noqa: RUF009

    unit: str = "cycles"

    peak_macs: float = 1.0
    """The 8-bit MACs in one `unit` when nothing but the chip's widest multiply-accumulate runs."""

    plain_cost: float = 1.0
    """What one simple operation of compiled C costs, in `unit`: plain kernels count in those."""

    software_float_cost: float | None = None
    """With no FPU, what takes the place of `plain_cost` in a layer that does arithmetic on floats."""

    copy_cost: float = 0.4
    """Of moving one byte between word-aligned places."""


@dataclass(frozen=True)
class Target:
    """A chip or a board. Sizes that are not known are `None`."""

    name: str
    description: str
    chip: Chip
    isa: InstructionSet
    ram_bytes: int | None = None
    flash_bytes: int | None = None
    clock_hz: int | None = None
    slow_ram_bytes: int | None = None
    active_milliwatts: float | None = None
    flash_mode: str | None = None
    """One of the chip's `flash_modes`, if not the first."""
    octal_psram: bool = False
    """Whether the slow RAM has eight wires. ESP-IDF assumes four, and must be told."""
    is_board: bool = False
    """A board's sizes are budgets. A chip's are those of a typical part, shown for comparison."""

    @property
    def assumed_flash_mode(self) -> str | None:
        return self.flash_mode or next(iter(self.chip.flash_modes), None)

    def miss_cycles(self, memory: Memory | None) -> float:
        """The wait for one cache line, at the chip's usual clock if the board gives none."""
        return memory.cycles(self.clock_hz or round((self.chip.clock_mhz or 0) * 10**6)) if memory else 0

    @property
    def flash_miss_cycles(self) -> float:
        return self.miss_cycles(self.chip.flash_modes.get(self.assumed_flash_mode or ""))

    def set_up(self, setup: Setup) -> Self:
        """The same board, as firmware with those settings runs it."""
        chip = self.chip
        if chip.data_cache and setup.data_cache_bytes:
            chip = replace(chip, data_cache=replace(chip.data_cache, bytes=setup.data_cache_bytes))
        return replace(self, chip=chip, clock_hz=setup.clock_hz, flash_mode=setup.flash_mode)

    @classmethod
    def of_chip(cls, chip: Chip, isa: InstructionSet) -> "Target":
        ram, flash = (size and size * 1024 for size in (chip.ram_kb, chip.flash_kb))
        clock_hz = round(chip.clock_mhz * 10**6) if chip.clock_mhz else None
        return cls(chip.name, chip.description, chip, isa, ram, flash, clock_hz)
