"""What the rest of tinycc knows about an instruction set and about a chip."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.kernel.guards import ANY_BUILD, Erratum, Guard
from tinycc.targets.chip import Chip, Memory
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
    is_board: bool = False
    """A board's sizes are budgets. A chip's are those of a typical part, shown for comparison."""

    @property
    def flash(self) -> Memory | None:
        modes = self.chip.flash_modes
        return modes[self.flash_mode] if self.flash_mode else next(iter(modes.values()), None)

    @classmethod
    def of_chip(cls, chip: Chip, isa: InstructionSet) -> "Target":
        ram, flash = (size and size * 1024 for size in (chip.ram_kb, chip.flash_kb))
        clock_hz = round(chip.clock_mhz * 10**6) if chip.clock_mhz else None
        return cls(chip.name, chip.description, chip, isa, ram, flash, clock_hz)
