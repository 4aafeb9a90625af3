"""What each layer costs on an emulated chip."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tinycc.codegen.emit.functions import describe
from tinycc.codegen.emit.sources import Sources
from tinycc.data.samples import random_samples
from tinycc.targets.target import Target
from tinycc.targets.toolchain import Count
from tinycc.validation.harness import Firmware, Mode

LEFT_OUT = (
    "Emulated, not measured on a board. It leaves out caches, flash wait states, mispredicted branches "
    "and, where it counts only instructions, every pipeline stall."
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
    estimate: int
    """What the scheduler expected."""
    limit: float
    """The cost of its MACs alone at the chip's peak rate, or of storing its elements if it has none."""

    @property
    def cost(self) -> int:
        return self.instructions if self.cycles is None else self.cycles


@dataclass(frozen=True)
class Benchmark:
    target: Target
    layers: Sequence[LayerCost]
    features: Count | None
    """The audio front end, for one whole clip. The totals leave it out."""

    @property
    def instructions(self) -> int:
        return sum(layer.instructions for layer in self.layers)

    @property
    def cycles(self) -> int | None:
        """Modelled; None where there is no pipeline model."""
        return self.cost if any(layer.cycles is not None for layer in self.layers) else None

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
            "estimated_milliseconds": self.milliseconds,
            "features": asdict(self.features) if self.features else None,
            "method": LEFT_OUT,
            "layers": [asdict(layer) | {"times_limit": layer.cost / layer.limit} for layer in self.layers],
        }


def benchmark(sources: Sources) -> Benchmark:
    (sample,) = random_samples(sources.program.network.graph.inputs, 1)
    audio = sources.options.audio
    if audio:
        sample = [audio.clips(np.random.default_rng(0).uniform(-0.5, 0.5, audio.clip_samples))]
    counts, layers = Firmware(sources, Mode.PROFILE, from_audio=bool(audio)).profile(sample), []
    for stage in sources.program.stages:
        node, count = stage.layer.node, counts.get(stage.index, Count(0))
        macs, y = node.macs, node.output.type
        elements = max(value.type.size for value in (*node.inputs, *node.outputs) if not value.is_constant)
        rate = 1 if y.dtype.is_float else sources.target.isa.peak_macs
        identity = stage.index, node.short_name, describe(stage), y.shape, stage.kernel.encoding
        costs = count.instructions, count.cycles, round(stage.cost), macs / rate if macs else elements
        layers.append(LayerCost(*identity, macs, elements, *costs))
    return Benchmark(sources.target, layers, counts.get(len(layers)))
