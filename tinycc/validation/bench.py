"""What each layer costs on an emulated chip."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tinycc.codegen.emit.functions import describe
from tinycc.codegen.emit.sources import Sources
from tinycc.data.samples import random_samples
from tinycc.targets.target import Target
from tinycc.targets.toolchain import Count, ModelsFlash
from tinycc.validation.harness import Firmware, Mode, Sample
from tinycc.validation.listening import Listener

PIPELINE_ONLY = (
    "Emulated, not measured on a board. It leaves out caches, flash wait states, mispredicted branches "
    "and, where it counts only instructions, every pipeline stall."
)
WITH_FLASH = (
    "Simulated, not measured on a board: the second of two runs, with pipeline stalls and the flash's cache. "
    "It leaves out interrupts, slow RAM, and whatever else in the firmware uses the cache."
)


@dataclass(frozen=True)
class LayerCost:
    index: int
    name: str
    operator: str
    shape: tuple[int, ...]
    kernel: str
    macs: int
    elements: int
    instructions: int
    cycles: int | None
    memory_cycles: int | None
    """The part of `cycles` spent waiting for flash, where that is modelled."""
    misses: int | None
    """The cache lines that it fetched from flash."""
    estimate: int
    """What the scheduler expected."""
    limit: float
    """The cost of its MACs alone at the chip's peak rate, or of storing its elements if it has none."""

    @property
    def cost(self) -> int:
        return self.instructions if self.cycles is None else self.cycles


@dataclass(frozen=True)
class DefaultSetup:
    """The whole model with the clock and flash mode that the chip maker's SDK starts a project with."""

    name: str
    clock_hz: int
    flash_mode: str
    cycles: int
    memory_cycles: int

    @property
    def milliseconds(self) -> float:
        return 1000 * self.cycles / self.clock_hz


@dataclass(frozen=True)
class Benchmark:
    target: Target
    layers: Sequence[LayerCost]
    features: Count | None
    """The audio front end, for one whole clip. The totals leave it out."""
    sdk_default: DefaultSetup | None = None

    @property
    def instructions(self) -> int:
        return sum(layer.instructions for layer in self.layers)

    @property
    def cycles(self) -> int | None:
        """Modelled; None where there is no pipeline model."""
        return self.cost if any(layer.cycles is not None for layer in self.layers) else None

    @property
    def memory_cycles(self) -> int | None:
        """The part of the cycles spent waiting for flash; None where that is not modelled."""
        waits = [layer.memory_cycles for layer in self.layers if layer.memory_cycles is not None]
        return sum(waits) if waits else None

    @property
    def flash_mode(self) -> str | None:
        return None if self.memory_cycles is None else self.target.assumed_flash_mode

    @property
    def method(self) -> str:
        return PIPELINE_ONLY if self.memory_cycles is None else WITH_FLASH

    @property
    def cost(self) -> int:
        """The cycles, or else the instructions."""
        return sum(layer.cost for layer in self.layers)

    @property
    def milliseconds(self) -> float | None:
        return 1000 * self.cost / self.target.clock_hz if self.target.clock_hz else None

    def as_dict(self) -> dict[str, Any]:
        return {
            "version": 1,
            "target": self.target.name,
            "clock_hz": self.target.clock_hz,
            "macs": sum(layer.macs for layer in self.layers),
            "instructions": self.instructions,
            "cycles": self.cycles,
            "memory_cycles": self.memory_cycles,
            "flash_mode": self.flash_mode,
            "estimated_milliseconds": self.milliseconds,
            "features": asdict(self.features) if self.features else None,
            "sdk_default": asdict(self.sdk_default) if self.sdk_default else None,
            "method": self.method,
            "layers": [asdict(layer) | {"times_limit": layer.cost / layer.limit} for layer in self.layers],
        }


def benchmark(sources: Sources) -> Benchmark:
    (sample,) = random_samples(sources.program.network.graph.inputs, 1)
    firmware = Firmware(sources, Mode.PROFILE)
    counts, layers = firmware.profile(sample), []
    measured = sources.slide if sources.slide and sources.slide.stages else sources.program
    for stage in measured.stages:
        node, count = stage.layer.node, counts.get(stage.index, Count(0))
        share = sum(stage.heights) / stage.layer.rows if measured is sources.slide else 1
        macs, y = round(node.macs * share), node.output.type
        elements = max(value.type.size for value in (*node.inputs, *node.outputs) if not value.is_constant)
        rate = 1 if y.dtype.is_float else sources.target.isa.peak_macs
        identity = stage.index, node.short_name, describe(stage), y.shape, stage.kernel.encoding
        limit = macs / rate if macs else elements
        layers.append(LayerCost(*identity, macs, elements, **asdict(count), estimate=round(stage.cost), limit=limit))
    features = Listener(sources).features_count() if sources.audio else None
    return Benchmark(sources.target, layers, features, _with_sdk_default(firmware, sample))


def _with_sdk_default(firmware: Firmware, sample: Sample) -> DefaultSetup | None:
    """It takes a run of its own, because the flash's speed changes which of two cores waits for the other."""
    target = firmware.sources.target
    if not (setup := target.chip.sdk_default) or not isinstance(firmware.toolchain, ModelsFlash):
        return None
    counts = firmware.profile(sample, target.set_up(setup))
    layers = [count for index, count in counts.items() if index < len(firmware.sources.program.stages)]
    cycles, waits = sum(x.cycles or 0 for x in layers), sum(x.memory_cycles or 0 for x in layers)
    return DefaultSetup(setup.name, setup.clock_hz, setup.flash_mode, cycles, waits)
