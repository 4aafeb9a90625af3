"""The steps of TFLM's integer audio front end, as an operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinycc.compiler import signal_math
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import Operator, Signature, require
from tinycc.compiler.types import Array, DType, TensorType

INT16, INT32, INT64 = DType.INT16, DType.INT32, DType.INT64
SHIFT, WORD, FLAG = 32, 1 << 31, 2


class Step(NamedTuple):
    function: Callable[..., Array]
    operands: tuple[DType, ...]
    result: DType
    settings: tuple[int, ...] = ()
    """What each must be below."""


STEPS = {
    "window": Step(signal_math.windowed, (INT16, INT16), INT16, (SHIFT,)),
    "headroom": Step(signal_math.signal_headroom, (INT16,), INT32),
    "scale_up": Step(signal_math.scaled_up, (INT16, INT32), INT16),
    "fft": Step(signal_math.real_fft, (INT16,), INT16),
    "energies": Step(signal_math.energies, (INT16,), INT32),
    "band_sums": Step(signal_math.band_sums, (INT32, INT16), INT64),
    "roots": Step(signal_math.roots, (INT64, INT32), INT32),
    "noise": Step(signal_math.noise_estimate, (INT32, INT32, INT32), INT32, (SHIFT, SHIFT, FLAG)),
    "without_noise": Step(signal_math.without_noise, (INT32, INT32), INT32, (WORD, SHIFT, SHIFT)),
    "gain_control": Step(signal_math.gain_controlled, (INT32, INT32, INT16), INT32, (SHIFT,)),
    "logarithms": Step(signal_math.logarithms, (INT32,), INT16, (SHIFT, WORD)),
}


@dataclass(frozen=True)
class Signal(Operator):
    """A step of TFLM's integer audio front end, along the last axis of the first operand.

    Its other operands and then `settings` are the other arguments of that step in `signal_math`. int32 and int64
    elements hold the bits of unsigned ones.
    """

    mnemonic = "signal"

    step: str
    settings: tuple[int, ...] = ()
    spans: tuple[tuple[int, int], ...] = ()
    """Only of "band_sums"."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(self.step in STEPS, f"there is no step {self.step!r}")
        step, (x, *others) = STEPS[self.step], inputs
        require(tuple(x.dtype for x in inputs) == step.operands and x.rank, f"it takes {', '.join(step.operands)}")
        require(len(self.settings) == len(step.settings), f"it takes {len(step.settings)} settings")
        in_range = (0 <= setting < limit for setting, limit in zip(self.settings, step.settings, strict=True))
        require(all(in_range), "one of its settings is out of range")
        length, other_sizes = self._lengths(x.shape[-1])
        require(
            [other.size for other in others] == other_sizes, f"its other operands must have the sizes {other_sizes}"
        )
        return (TensorType((*x.shape[:-1], length), step.result),)

    def _lengths(self, length: int) -> tuple[int, list[int]]:
        """Of the result, and of the other operands."""
        match self.step:
            case "window" | "without_noise":
                return length, [length]
            case "headroom":
                return 1, []
            case "scale_up" | "roots":
                return length, [1]
            case "fft":
                require(length in signal_math.FFT_LENGTHS, "its length must be a power of two from 8 to 8,192")
                return length + 2, []
            case "energies":
                require(length % 2 == 0, "it takes pairs of a real and an imaginary part")
                return length // 2, []
            case "band_sums":
                inside = all(0 <= first <= first + count <= min(length, 0xFFFF) for first, count in self.spans)
                require(inside and len(self.spans) > 1, "its bands lie outside the spectrum")
                return len(self.spans) - 1, [2 * sum(count for _, count in self.spans)]
            case "noise":
                return length, [length, 4]
            case "gain_control":
                return length, [length, signal_math.GAIN_TABLE_LENGTH]
        return length, []

    def check(self, signature: Signature) -> None:
        require(signature.output.dtype == STEPS[self.step].result, f"its result is {STEPS[self.step].result}")

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        x, others = _unsigned(operands[0]), [_unsigned(operand).ravel() for operand in operands[1:]]
        if self.step == "band_sums":
            return signal_math.band_sums(x, self.spans, others[0].view(np.uint16))
        return STEPS[self.step].function(x, *others, *self.settings)


def _unsigned(operand: Tensor) -> Array:
    array = np.asarray(operand)
    return array if array.dtype == np.int16 else array.astype(f"u{array.itemsize}")
