"""What each layer is to lose. Layers and bundles are known by their places in `layers_of` and `find_bundles`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class LayerCut(NamedTuple):
    layer: int
    zeros: float = 0.0
    """The share of its weights to remove."""
    rank: int | None = None
    """It becomes two layers, with so many channels between them."""
    int4: bool = False


class ChannelCut(NamedTuple):
    bundle: int
    removed: tuple[int, ...] = ()


Cut = LayerCut | ChannelCut


@dataclass(frozen=True)
class Cuts:
    layers: tuple[LayerCut, ...] = ()
    channels: tuple[ChannelCut, ...] = ()
    harm: float = field(default=0.0, compare=False)
    """An estimate of the outputs' squared error, as a share of their variance."""

    @classmethod
    def of(cls, cuts: Sequence[Cut], harm: float = 0.0) -> "Cuts":
        layers = tuple(cut for cut in cuts if isinstance(cut, LayerCut))
        return cls(layers, tuple(cut for cut in cuts if isinstance(cut, ChannelCut)), harm)

    @property
    def counts(self) -> Mapping[str, int]:
        """How many layers have each kind of cut."""
        return {
            "fewer channels": len(self.channels),
            "low-rank factors": sum(cut.rank is not None for cut in self.layers),
            "zeros": sum(cut.zeros > 0 for cut in self.layers),
            "int4": sum(cut.int4 for cut in self.layers),
        }

    @property
    def narrows(self) -> bool:
        """Whether some tensor loses channels."""
        return bool(self.channels) or any(cut.rank for cut in self.layers)

    def __bool__(self) -> bool:
        return bool(self.layers or self.channels)

    def __str__(self) -> str:
        return ", ".join(f"{kind} in {n} layer{'s' * (n > 1)}" for kind, n in self.counts.items() if n)
