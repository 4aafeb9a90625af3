"""A convolution or dense node as kernels see it: one geometry, and what its weights prove."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Banding, Conv, Window
from tinycc.compiler.operators.contraction import BIAS_LIMIT, Weighted
from tinycc.compiler.types import Array, TensorType
from tinycc.targets.arithmetic.replaceable import Replaceable, allowed_magnitude


@dataclass(frozen=True)
class Contraction:
    """A dense layer is a 1x1 convolution whose rows are its banding's; one that accumulates is a single pixel."""

    node: Node
    op: Weighted
    window: Window
    input_shape: tuple[int, int, int]
    output_shape: tuple[int, int, int]
    weights: Array
    """[outputs, height, width, inputs per group], as stored."""

    @classmethod
    def of(cls, node: Node) -> "Contraction | None":
        op, x, y = node.op, node.inputs[0].type, node.output.type
        if not isinstance(op, Weighted):
            return None
        weights = node.inputs[1].array
        if isinstance(op, Conv):
            (_, height, width, depth), (_, rows, columns, channels) = x.shape, y.shape
            return cls(node, op, op.window, (height, width, depth), (rows, columns, channels), weights)
        banding, (channels, depth) = op.banding(node.signature), weights.shape
        rows = 1 if banding.accumulates else banding.rows
        columns = x.size // depth // rows
        return cls(node, op, Window(), (rows, columns, depth), (rows, columns, channels), weights[:, None, None])

    @property
    def input(self) -> TensorType:
        return self.node.inputs[0].type

    @property
    def output(self) -> TensorType:
        return self.node.output.type

    @property
    def bias(self) -> Array:
        bias = self.node.inputs[2].array
        return np.clip(bias, -BIAS_LIMIT, BIAS_LIMIT) if bias.dtype == np.int64 else bias

    @cached_property
    def banding(self) -> Banding:
        return self.op.banding(self.node.signature)

    @property
    def groups(self) -> int:
        return self.input_shape[2] // int(self.weights.shape[3])

    @property
    def reduction(self) -> int:
        """The products in one output's sum."""
        return self.weights.size // len(self.weights)

    @cached_property
    def weight_zero_points(self) -> Array:
        """One per output channel. Only legacy uint8 and some ONNX models have any but 0."""
        quant = self.node.inputs[1].type.quant
        return np.broadcast_to(quant.zero_points if quant else 0, len(self.weights))

    @cached_property
    def multipliers(self) -> Multiplier:
        given = self.node.multipliers if isinstance(self.node, Replaceable) else None
        return given or self.op.multipliers(self.node.signature)

    @property
    def is_replaceable(self) -> bool:
        return isinstance(self.node, Replaceable)

    @property
    def allowed_magnitude(self) -> int:
        """The sum of one channel's weights' magnitudes that a kernel must allow for, however small these are."""
        return allowed_magnitude(self.reduction) if self.is_replaceable else 0

    @cached_property
    def output_bounds(self) -> tuple[int, int]:
        return stored_bounds(self.op.clamp, self.output)

    @cached_property
    def signed_sums(self) -> tuple[Array, Array]:
        """Per channel, the sum of the negative weights and of the positive ones, less their zero point."""
        centred = self.weights.reshape(len(self.weights), -1).astype(np.int16)
        centred -= self.weight_zero_points.astype(np.int16)[:, None]
        return np.minimum(centred, 0).sum(axis=1, dtype=np.int64), np.maximum(centred, 0).sum(axis=1, dtype=np.int64)

    def folded_bias(self, offset: int = 0) -> Array:
        """The bias for a kernel that multiplies `stored + offset` at every tap, with the zero point in the padding."""
        return np.asarray(self.bias - sum(self.signed_sums) * (self.input.zero_point + offset))

    @cached_property
    def sum_bounds(self) -> tuple[Array, Array]:
        """Per channel, the least and the greatest sum that any input can give, bias included."""
        negative, positive = self.signed_sums
        low, high = (bound - self.input.zero_point for bound in self.input.dtype.bounds)
        return self.bias + negative * high + positive * low, self.bias + negative * low + positive * high
