"""The result of holding one implementation to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, MatMul, Reduce, Softmax
from tinycc.compiler.operators.integer_activations import root_factor
from tinycc.compiler.operators.integer_rules import integer_rule
from tinycc.compiler.types import Array, DType, TensorType

FLOAT_TOLERANCE = 1e-3
"""Of a float tensor's largest magnitude."""
CANCELLATION = 1e-6
"""Of a float layer's largest operand: the rounding noise that is all there is of a sum that should be zero."""
TABLE_STEPS = 16
"""The error of TFLM's int16 curves: 4 steps from their tables, and 11 from a scale that it takes for a power of 2."""
SOFTMAX_FLOOR_STEPS = 2
"""The least share that TFLM's int16 softmax gives to any class, at the expense of the likeliest."""


@dataclass(frozen=True)
class Mismatch:
    layer: str
    sample: int
    error: float
    allowed: float

    def __str__(self) -> str:
        if np.isnan(self.error):
            return (
                f"layer {self.layer!r} gives NaN on one side only on sample {self.sample}; "
                "runtimes differ in what they make of NaN, so try inputs that suit the model"
            )
        return f"layer {self.layer!r} is off by {self.error:g} on sample {self.sample} ({self.allowed:g} allowed)"


@dataclass(frozen=True)
class Check:
    """One comparison, such as "generated code against the interpreter". If it could not run, `skipped` says why."""

    title: str
    tensors: int = 0
    mismatch: Mismatch | None = None
    skipped: str = ""

    @classmethod
    def joined(cls, title: str, parts: Sequence["Check"]) -> "Check":
        mismatch = next((part.mismatch for part in parts if part.mismatch), None)
        return cls(title, sum(part.tensors for part in parts), mismatch)

    def on_sample(self, sample: int) -> "Check":
        """As a part of the check of that sample."""
        return replace(self, mismatch=self.mismatch and replace(self.mismatch, sample=sample))

    @property
    def passed(self) -> bool:
        return self.mismatch is None

    def __str__(self) -> str:
        if self.skipped:
            return f"{self.title}: not run, {self.skipped}"
        return f"{self.title}: {self.mismatch or f'{self.tensors} tensors agree'}"


def compare(
    layer: str,
    sample: int,
    got: Array,
    expected: Array,
    steps: int = 0,
    tolerance: float = FLOAT_TOLERANCE,
    operand_peak: float = 0.0,
) -> Mismatch | None:
    """Integers may be `steps` apart. Floats may be off by `tolerance` of their peak, or by their operands' rounding."""
    if np.array_equal(got.ravel(), expected.ravel()):
        return None
    allowed = max(tolerance * peak(expected), CANCELLATION * operand_peak) if expected.dtype.kind == "f" else steps
    got, expected = got.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    differs = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    error = float(np.abs(got[differs] - expected[differs]).max(initial=0))
    return None if error <= allowed else Mismatch(layer, sample, error, allowed)


def peak(x: Array) -> float:
    """The largest finite magnitude of a float tensor; 0 for any other."""
    return float(np.abs(x).max(where=np.isfinite(x), initial=0)) if x.dtype.kind == "f" else 0.0


def is_rounded(value: Value) -> bool:
    """Whether its integers stand for real numbers. Plain bytes do, where the scale is computed as the model runs."""
    return bool(value.type.quant) or value.type.dtype in (DType.INT8, DType.UINT8)


def steps_from_real(node: Node) -> int:
    """How far an integer layer may be from the same layer computed in real numbers and then rounded."""
    op, x, result = node.op, node.inputs[0].type, node.output.type
    if isinstance(op, Reduce) and x.quant and x.dtype.itemsize <= 2:
        # A mean that should be zero is calibrated to steps finer than the rounding of its terms.
        return 1 + int(CANCELLATION * x.scale * x.dtype.bounds[1] / result.scale)
    if isinstance(op, Softmax) and result.dtype == DType.INT16:
        return _table_steps(result) + SOFTMAX_FLOOR_STEPS * x.shape[-1]
    if isinstance(op, Conv | Dense | MatMul) and result.dtype == DType.INT16 and result.zero_point:
        return 2  # Its multiplier has 15 bits, and its result may be 16 bits from the zero point.
    if not isinstance(op, Elementwise) or result.dtype != DType.INT16 or not integer_rule(op.function, node.signature):
        return 1
    if op.function == "squared_difference":
        # Both operands are rounded to twice the coarser scale, each by up to three quarters of that.
        error, largest = 3 * max(each.type.scale for each in node.inputs), math.sqrt(2**16 * result.scale)
        return 1 + int((2 * largest + error) * error / result.scale)
    if op.function == "rsqrt":
        return 1 + math.ceil(1.25 * root_factor(x.scale, result.scale))
    return _table_steps(result) if op.function in ("logistic", "tanh") else 1


def _table_steps(result: TensorType) -> int:
    """TFLM also takes the result's scale for the nearest power of 2."""
    exact = 2.0 ** round(math.log2(result.scale))
    return TABLE_STEPS + int(abs(1 - exact / result.scale) / exact)
