"""A compressed model, and what its user should know about it."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tinycc.compiler.graph import Graph
from tinycc.compression.drift import Drift
from tinycc.compression.options import Compression

LEAST_GAIN = 0.01
"""The share of its loss that fine-tuning must remove to count as having helped."""

log = logging.getLogger("tinycc")


@dataclass(frozen=True)
class Tuning:
    """The loss on the samples that were held out; if there were too few for that, on those that it trained on."""

    held_out: int
    has_labels: bool
    loss_before: float
    loss_after: float

    @property
    def helped(self) -> bool:
        return self.loss_after < (1 - LEAST_GAIN) * self.loss_before


@dataclass(frozen=True)
class Widened:
    """Something that keeps more bits than were asked for, because the outputs would be harmed otherwise."""

    kind: Literal["input", "output", "tensor", "weights"]
    name: str
    dtype: str


@dataclass(frozen=True)
class Compressed:
    """`zeros` is the share of the convolution and dense weights that are 0."""

    graph: Graph
    compression: Compression
    drift: Drift
    zeros: float
    tuning: Tuning | None = None
    widened: tuple[Widened, ...] = ()

    def warn(self, drifts: Iterable[Drift]) -> None:
        """Log what went wrong, so that every command and API call shows it. One harmful drift is enough to tell."""
        harm = next(filter(None, map(self._drift_warning, drifts)), None)
        for warning in filter(None, (self.tuning_warning, harm)):
            log.warning("Warning: %s.", warning)

    @property
    def tuning_warning(self) -> str | None:
        if not (tuning := self.tuning) or tuning.helped:
            return None
        outcome = "it never lowered the loss, so the starting weights were kept"
        if tuning.loss_after < tuning.loss_before:
            outcome = f"it lowered the loss by less than {LEAST_GAIN:.0%}"
        return f"fine-tuning did not help: {outcome}. Give more samples or --epochs, or another --learning-rate"

    def _drift_warning(self, drift: Drift) -> str | None:
        first, *others = drift.outputs
        # A model that learned from labels is meant to move, but not to lose a class.
        has_learned = self.tuning and self.tuning.has_labels and self.tuning.helped
        harms = [*(first.class_harms if has_learned else first.harms), *(x for other in others for x in other.harms)]
        if not (severe := [harm.text for harm in harms if not harm.severity <= 1]):
            return None
        return (
            f"with {self.compression}, on {drift.samples:,} samples of {drift.source}, {', and '.join(severe)}. "
            f"See with `tinycc evaluate` whether the model still works; {_gentler(self.compression)} would lose less"
        )

    def as_dict(self) -> dict[str, Any]:
        facts = {
            "options": str(self.compression),
            "zeros": self.zeros,
            "drift": asdict(self.drift),
            "widened": [asdict(part) for part in self.widened],
        }
        return facts | ({"tuning": asdict(self.tuning) | {"helped": self.tuning.helped}} if self.tuning else {})


def _gentler(compression: Compression) -> str:
    if compression.share:
        return "a lower --prune"
    if compression.codebook:
        return "a larger --codebook"
    gentler = {"int4": "--quantize int8", "int8": "--quantize int16x8", "int16x8": "--quantize weights"}
    return gentler.get(compression.quantize or "", "the model as it is")
