"""The result of holding one implementation to another."""

from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array

FLOAT_TOLERANCE = 1e-3
"""Of a float tensor's largest magnitude."""


@dataclass(frozen=True)
class Mismatch:
    layer: str
    sample: int
    error: float
    allowed: float

    def __str__(self) -> str:
        return f"layer {self.layer!r} is off by {self.error:g} on sample {self.sample} ({self.allowed:g} allowed)"


@dataclass(frozen=True)
class Check:
    """One comparison, such as "generated code against the interpreter". If it could not run, `skipped` says why."""

    title: str
    tensors: int = 0
    mismatch: Mismatch | None = None
    skipped: str = ""

    @property
    def passed(self) -> bool:
        return self.mismatch is None

    def __str__(self) -> str:
        if self.skipped:
            return f"{self.title}: not run, {self.skipped}"
        return f"{self.title}: {self.mismatch or f'{self.tensors} tensors agree'}"


def compare(
    layer: str, sample: int, got: Array, expected: Array, steps: int = 0, tolerance: float = FLOAT_TOLERANCE
) -> Mismatch | None:
    """Integers may be `steps` apart, and floats `tolerance` of the largest finite magnitude expected."""
    is_float = expected.dtype.kind == "f"
    got, expected = got.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    allowed = tolerance * float(np.abs(expected).max(where=np.isfinite(expected), initial=0)) if is_float else steps
    differs = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    error = float(np.abs(got[differs] - expected[differs]).max(initial=0))
    return None if error <= allowed else Mismatch(layer, sample, error, allowed)
