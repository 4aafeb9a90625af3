"""What the user asks of compression."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tinycc.compression.cuts import Cuts
from tinycc.errors import TinyccError

QUANTIZATIONS = ("int8", "int16x8", "int4", "weights")
UNSTRUCTURED, BLOCKS, CHANNELS, LOW_RANK = PATTERNS = ("unstructured", "block", "channels", "low-rank")
PRECISIONS = ("int4", "int8", "int16", "float")
LARGEST_GROUP = 64
LARGEST_CODEBOOK = 64

Pins = tuple[tuple[str, str], ...]
"""Pairs of a layer's name, or a glob, and a precision."""


@dataclass(frozen=True)
class Compression:
    """docs/compression.md describes each option."""

    quantize: str | None = None
    codebook: int | None = None
    float_ports: bool = False
    prune: float | None = None
    prune_pattern: str = UNSTRUCTURED
    epochs: int | None = None
    learning_rate: float = 0.01
    pins: Pins = ()
    cuts: Cuts = field(default_factory=Cuts)
    """What a search has chosen for each layer, beside the options."""

    def __post_init__(self) -> None:
        quantizations, patterns = ", ".join(QUANTIZATIONS), ", ".join(PATTERNS)
        _require(self.quantize in (None, *QUANTIZATIONS), f"--quantize takes {quantizations}, not {self.quantize!r}")
        _require(
            self.codebook is None or 2 <= self.codebook <= LARGEST_CODEBOOK,
            f"--codebook takes a number of values from 2 to {LARGEST_CODEBOOK}, not {self.codebook}",
        )
        _require(not (self.codebook and self.quantize == "int4"), "give either --codebook or --quantize int4")
        _require(0 <= (self.prune or 0) < 1, f"--prune takes a share below 1, such as 0.8, not {self.prune}")
        _require(
            self.prune_pattern in PATTERNS or self.group,
            f"--prune-pattern takes {patterns} or N:M, such as 2:4, not {self.prune_pattern!r}",
        )
        _require(
            self.share <= self.largest_share,
            f"--prune-pattern {self.prune_pattern} cannot reach --prune {self.prune}; leave --prune out",
        )
        _require(self.epochs is None or self.epochs > 0, f"--epochs must be at least 1, not {self.epochs}")
        _require(
            0 < self.learning_rate <= 1, f"--learning-rate must be above 0 and at most 1, not {self.learning_rate}"
        )

    @cached_property
    def pinned(self) -> Mapping[str, str]:
        """The precisions by layer, once `pins.by_layer` has replaced the globs."""
        return dict(self.pins)

    @property
    def group(self) -> tuple[int, int] | None:
        """N and M, if the pattern keeps N of every M weights."""
        match = re.fullmatch(r"(\d\d?):(\d\d?)", self.prune_pattern)
        kept, size = map(int, match.groups()) if match else (0, 0)
        return (kept, size) if 0 < kept < size <= LARGEST_GROUP else None

    @property
    def largest_share(self) -> float:
        return 1 - self.group[0] / self.group[1] if self.group else 1.0

    @property
    def share(self) -> float:
        """The share of the weights to remove."""
        return self.largest_share if self.prune is None and self.group else self.prune or 0.0

    @property
    def rounds_weights(self) -> bool:
        return bool(self.quantize or self.codebook)

    @property
    def quantizes_activations(self) -> bool:
        return self.quantize not in (None, "weights")

    @property
    def leaves_zeros(self) -> bool:
        by_share = self.share > 0 and self.prune_pattern not in (CHANNELS, LOW_RANK)
        return by_share or any(cut.zeros for cut in self.cuts.layers)

    @property
    def is_deep(self) -> bool:
        """Whether it takes more from the weights than rounding them to 8 bits does."""
        return bool(self.share or self.cuts or self.codebook) or "int4" in (self.quantize, *self.pinned.values())

    @property
    def needs_data(self) -> bool:
        return self.quantizes_activations or self.share > 0

    @property
    def is_lossy(self) -> bool:
        return self.rounds_weights or self.share > 0

    def __str__(self) -> str:
        """As on the command line, as far as it can be."""
        options = {
            "quantize": self.quantize,
            "codebook": self.codebook,
            "prune": self.prune,
            "prune-pattern": self.prune_pattern if self.share and self.prune_pattern != UNSTRUCTURED else None,
        }
        words = [f"--{name} {value}" for name, value in options.items() if value]
        words += [f"--precision {shlex.quote('='.join(pin))}" for pin in self.pins]
        return " ".join([*words, f"and {self.cuts}"] if self.cuts else words) or "fine-tuning alone"


def parse_pins(given: Mapping[str, str] | Sequence[str]) -> Pins:
    pins = []
    for entry in map("=".join, given.items()) if isinstance(given, Mapping) else given:
        layer, _, precision = entry.rpartition("=")
        _require(
            layer and precision in PRECISIONS,
            f"--precision takes LAYER={'|'.join(PRECISIONS)}, such as dense=int16, not {entry!r}",
        )
        pins.append((layer, precision))
    return tuple(pins)


@dataclass(frozen=True)
class Limits:
    """How much a model may lose, and how accurate it must stay. Both are in percent."""

    max_drop: float | None = None
    min_accuracy: float | None = None

    @classmethod
    def parse(cls, max_drop: str | float | None, min_accuracy: str | float | None) -> "Limits":
        drop, accuracy = _percent("--max-drop", max_drop, "1%"), _percent("--min-accuracy", min_accuracy, "90%")
        if accuracy:
            _require(accuracy <= 100, f"--min-accuracy takes at most 100%, not {min_accuracy!r}")
            # Taken as a percentage, 0.9 would let every model through.
            _require(
                accuracy > 1 or "%" in str(min_accuracy),
                f"--min-accuracy takes a percentage: write {100 * accuracy:g}%, or {accuracy:g}% if you mean that",
            )
        return cls(drop, accuracy)

    def allow_loss(self, share: float) -> bool:
        return self.max_drop is None or round(100 * share, 9) <= self.max_drop

    def allow_accuracy(self, share: float) -> bool:
        return self.min_accuracy is None or round(100 * share, 9) >= self.min_accuracy


def _percent(option: str, given: str | float | None, example: str) -> float | None:
    if given is None:
        return None
    try:
        percent = float(str(given).strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    _require(0 <= percent < math.inf, f"{option} takes a percentage such as {example}, not {given!r}")
    return percent


def _require(condition: object, message: str) -> None:
    if not condition:
        raise TinyccError(message)
