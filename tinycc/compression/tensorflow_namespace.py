"""The array namespace in which TensorFlow differentiates the operators' own float code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tinycc.compiler.namespace import Tensor
from tinycc.compiler.types import DType

_RENAMED = {
    "concatenate": "concat",
    "power": "pow",
    "take": "gather",
    **{name: f"reduce_{name}" for name in ("max", "mean", "min", "prod", "sum")},
    "floor_divide": "floordiv",
    "mod": "floormod",
}


class TensorFlowNamespace:
    """TensorFlow's functions under NumPy's names."""

    def __getattr__(self, name: str) -> Any:
        name = _RENAMED.get(name, name)
        return getattr(tf.math, name, None) or getattr(tf, name)

    @staticmethod
    def cast(x: Tensor, dtype: DType) -> Tensor:
        return tf.cast(x, dtype.value)

    @staticmethod
    def clip(x: Tensor, low: float, high: float) -> Tensor:
        return tf.clip_by_value(x, low, high)

    @staticmethod
    def maximum(a: Tensor, b: Tensor) -> Tensor:
        """A ReLU at exactly 0 passes no gradient, as in Keras."""
        return tf.where(a <= b, b, a)

    @staticmethod
    def fmod(a: Tensor, b: Tensor) -> Tensor:
        return tf.sign(a) * tf.math.floormod(tf.abs(a), tf.abs(b))

    @staticmethod
    def matmul(a: Tensor, b: Tensor) -> Tensor:
        """One large product is far quicker than a stack of small ones."""
        if math.prod(b.shape[:-2]) > 1 or len(b.shape) > max(len(a.shape), 2):
            return tf.matmul(a, b)
        product = tf.matmul(tf.reshape(a, (-1, a.shape[-1])), tf.reshape(b, b.shape[-2:]))
        return tf.reshape(product, (*a.shape[:-1], b.shape[-1]))

    @staticmethod
    def pad(x: Tensor, pads: Sequence[tuple[int, int]], mode: str, constant_values: float = 0) -> Tensor:
        if mode == "constant":
            return tf.pad(x, pads, constant_values=tf.cast(constant_values, x.dtype))
        for axis, pair in enumerate(pads):
            x = tf.gather(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis=axis)  # type: ignore[call-overload]
        return x


TENSORFLOW = TensorFlowNamespace()
