"""A compressed model, and what its user should know about it."""

from dataclasses import asdict, dataclass
from typing import Any

from tinycc.compiler.graph import Graph
from tinycc.compression.drift import Drift
from tinycc.compression.options import Compression

WORRYING_ERROR, WORRYING_CLASS_CHANGES = 0.05, 0.1
LEAST_GAIN = 0.01
"""The share of its loss that fine-tuning must remove to count as having helped."""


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
class Compressed:
    """`zeros` is the share of them among the convolution and dense weights."""

    graph: Graph
    compression: Compression
    drift: Drift
    zeros: float
    tuning: Tuning | None = None

    @property
    def tuning_warning(self) -> str | None:
        if not (tuning := self.tuning) or tuning.helped:
            return None
        outcome = "it never lowered the loss, so the starting weights were kept"
        if tuning.loss_after < tuning.loss_before:
            outcome = f"it lowered the loss by less than {LEAST_GAIN:.0%}"
        return f"fine-tuning did not help: {outcome}. Give more samples or --epochs, or another --learning-rate"

    @property
    def drift_warning(self) -> str | None:
        """A model that learned from labels is meant to move."""
        drift = self.drift
        if self.tuning and self.tuning.has_labels and self.tuning.helped:
            return None
        if drift.agreement is None:
            limit, harm = WORRYING_ERROR, f"moved the outputs by {drift.share:.0%} RMS on"
        else:
            limit, harm = WORRYING_CLASS_CHANGES, f"changed the class of {drift.share:.0%} of"
        if drift.share <= limit:
            return None
        return (
            f"{self.compression} {harm} {drift.samples:,} samples of {drift.source}. "
            f"See with `tinycc evaluate` whether the model still works; {_gentler(self.compression)} would lose less"
        )

    def as_dict(self) -> dict[str, Any]:
        facts = {"options": str(self.compression), "zeros": self.zeros, "drift": asdict(self.drift)}
        return facts | ({"tuning": asdict(self.tuning) | {"helped": self.tuning.helped}} if self.tuning else {})


def _gentler(compression: Compression) -> str:
    if compression.share:
        return "a lower --prune"
    if compression.codebook:
        return "a larger --codebook"
    gentler = {"int4": "--quantize int8", "int8": "--quantize int16x8", "int16x8": "--quantize weights"}
    return gentler.get(compression.quantize or "", "the model as it is")
