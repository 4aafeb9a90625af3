"""A chip as data: its cores, its caches, and what each of its memories costs. chips.toml lists them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tinycc.toml_file import read_toml

BUILT_IN = Path(__file__).with_name("chips.toml")


@dataclass(frozen=True)
class Cache:
    bytes: int
    line_bytes: int
    ways: int

    holds_code: bool = False
    """Whether code competes with the constants for it."""

    shared: bool = False
    """Whether all the cores use one, or each has its own."""

    evicts_at_random: bool = False
    """Otherwise a new line replaces the one that was used longest ago."""


@dataclass(frozen=True)
class Memory:
    """The wait for one cache line. A bus that follows the core's clock takes cycles, and an outside chip takes time."""

    miss_cycles: float = 0
    miss_ns: float = 0

    def cycles(self, clock_hz: int) -> float:
        return self.miss_cycles + self.miss_ns * 1e-9 * clock_hz


@dataclass(frozen=True)
class Setup:
    """A clock and a flash mode that firmware may be built with."""

    name: str
    clock_mhz: float
    flash_mode: str
    data_cache_bytes: int | None = None
    """Where that is a setting too."""

    @property
    def clock_hz(self) -> int:
        return round(self.clock_mhz * 10**6)


@dataclass(frozen=True)
class Chip:
    name: str
    description: str

    instruction_set: str
    """A key of `registry.INSTRUCTION_SETS`."""

    features: frozenset[str] = frozenset()
    """What it has beyond the base of that instruction set."""

    cores: int = 1
    """Those that can run one model together."""

    alignment: int = 4
    """Tensors, line buffers, scratch and constants start on a multiple of this, and are padded to one."""

    clock_mhz: float | None = None
    ram_kb: int | None = None
    flash_kb: int | None = None

    data_cache: Cache | None = None
    """Constants are read through it. With none, the flash is taken to keep up with the core."""

    code_cache: Cache | None = None
    """If code has one of its own."""

    flash_modes: Mapping[str, Memory] = field(default_factory=dict, hash=False)
    """The ways that the flash can be wired or clocked. The first is assumed unless a board names another."""

    ram: Memory | None = None
    """The arena's memory, if that is reached through the data cache."""

    slow_ram: Memory | None = None

    sdk_default: Setup | None = None
    """What the maker's SDK starts a project with, if that is slower than the chip can be."""


_TABLES = {"data_cache": Cache, "code_cache": Cache, "ram": Memory, "slow_ram": Memory, "sdk_default": Setup}


def built_in_chips() -> list[Chip]:
    return [_chip(name, table) for name, table in read_toml(BUILT_IN, "chip file").items()]


def _chip(name: str, table: dict[str, Any]) -> Chip:
    parts = {key: kind(**table[key]) for key, kind in _TABLES.items() if key in table}
    parts["features"] = frozenset(table.get("features", ()))
    parts["flash_modes"] = {mode: Memory(**wait) for mode, wait in table.get("flash_modes", {}).items()}
    return Chip(name, **table | parts)
