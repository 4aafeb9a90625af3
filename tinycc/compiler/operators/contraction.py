"""Sums of products: convolutions, dense layers and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp, Multiplier, rescale, rescale_wide, rounding_shift
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import (
    Banding,
    Operator,
    Signature,
    apply_clamp,
    check_clamp,
    expect_operands,
    require,
    row_count,
)
from tinycc.compiler.operators.elementwise import broadcast_shapes
from tinycc.compiler.operators.window import POINTWISE, Window
from tinycc.compiler.types import DType, TensorType

LONGEST_DENSE_ROW = 64
"""The most inputs that a dense layer takes in one row when it accumulates."""
FLOAT32_PRODUCTS = (1 << 24) // 255**2
"""So many products of two bytes, each less its zero point, add up exactly in a float32."""
BIAS_LIMIT = 1 << 60
"""An int64 bias is held within it, which leaves room for the sum. The result has saturated long before."""


@dataclass(frozen=True)
class Weighted(Operator):
    """An input, constant weights with the output channel first, and a constant bias.

    Float input takes float32, float16 or int8 weights and a float32 bias. int8 and int16 input take int8 weights
    and an int32 bias, or for int16 an int64 one, whose unit is the input's scale times the weights'.
    """

    constant_operands = (1, 2)

    clamp: Clamp = NO_CLAMP
    rounds_once: bool = field(default=False, kw_only=True)
    """Whether int8 results round once, as in LiteRT's dense layers and in onnxruntime, and not twice as in TFLM."""

    def contract(self, xp: Namespace, x: Tensor, weights: Tensor, signature: Signature) -> Tensor:
        raise NotImplementedError

    def check(self, signature: Signature) -> None:
        x, weights, bias = signature.inputs
        check_clamp(self.clamp)
        require(bias.shape == weights.shape[:1], f"its bias is a {bias}, for {weights.shape[0]} channels")
        require(not weights.quant or weights.quant.axis in (None, 0), "its weights must be scaled per output channel")
        quantized_weights = weights.dtype == DType.INT8 and weights.quant
        if x.dtype == DType.FLOAT32:
            supported = bias.dtype == DType.FLOAT32 and (weights.dtype.is_float or quantized_weights)
        else:
            biases = {DType.INT8: [DType.INT32], DType.INT16: [DType.INT32, DType.INT64]}.get(x.dtype, [])
            supported = bias.dtype in biases and quantized_weights and x.quant and signature.output.quant
        widens = (x.dtype, signature.output.dtype) == (DType.INT8, DType.INT16)
        require(supported and (signature.output.dtype == x.dtype or widens), f"it cannot compute {signature}")

    def multipliers(self, signature: Signature) -> Multiplier:
        """What turns each channel's integer sum into output steps."""
        return _multipliers(signature, self.rounds_once)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        x, weights, bias = operands
        x_type, weights_type, _ = signature.inputs
        if x_type.dtype.is_float:
            weights = xp.cast(weights, DType.FLOAT32)
            if weights_type.quant:
                scales, zero_points = weights_type.quant.broadcast(weights_type.rank)
                weights = (weights - np.float32(zero_points)) * scales
            return apply_clamp(xp, self.contract(xp, x, weights, signature) + bias, self.clamp, signature.output)
        # Floats hold these sums exactly, and multiply matrices far faster than int64.
        is_short = x_type.dtype == DType.INT8 and weights[0].size <= FLOAT32_PRODUCTS
        real = np.float32 if is_short else np.float64
        x, weights = x.astype(real) - x_type.zero_point, weights.astype(real)
        if weights_type.quant and any(weights_type.quant.zero_points):
            weights -= weights_type.quant.broadcast(weights_type.rank)[1]
        if bias.dtype == np.int64:
            bias = np.clip(bias, -BIAS_LIMIT, BIAS_LIMIT)
        return self.requantize(self.contract(np, x, weights, signature).astype(np.int64) + bias, signature)

    def requantize(self, sums: Tensor, signature: Signature) -> Tensor:
        """The results for integer sums, bias included, whose last axis is the output channel."""
        multipliers, bias_type = self.multipliers(signature), signature.inputs[2]
        steps = rescale_wide(sums, multipliers) if bias_type.dtype == DType.INT64 else rescale(sums, multipliers)
        return apply_clamp(np, steps + signature.output.zero_point, self.clamp, signature.output)

    def macs(self, signature: Signature) -> int:
        return signature.output.size * math.prod(signature.inputs[1].shape[1:])


@lru_cache(maxsize=1024)
def _multipliers(signature: Signature, rounds_once: bool) -> Multiplier:
    x, weights, bias = signature.inputs
    assert weights.quant
    scales = np.broadcast_to(weights.quant.scales, weights.shape[:1])
    mantissa, shift = Multiplier.of(x.scale * scales / signature.output.scale, wide=bias.dtype == DType.INT64)
    moved = np.minimum(shift, 0) * (rounds_once and x.dtype == DType.INT8)
    multipliers = Multiplier(rounding_shift(mantissa, -moved), shift - moved)
    for shared in multipliers:
        shared.setflags(write=False)
    return multipliers


@dataclass(frozen=True)
class Conv(Weighted):
    """2-D convolution of NHWC input with weights of [outputs, height, width, inputs per group].

    The number of groups follows from the shapes: a depthwise layer has one input per group.
    """

    mnemonic = "conv"

    window: Window = POINTWISE

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        x, weights, _ = expect_operands(inputs, 3)
        height, width = self.window.output_size(x.shape)
        require(weights.rank == 4 and weights.shape[1:3] == self.window.size, f"{weights} does not fit its window")
        divides = weights.size and x.size and x.shape[3] % weights.shape[3] == 0
        require(divides and weights.shape[0] % (x.shape[3] // weights.shape[3]) == 0, f"{weights} does not fit {x}")
        return (x.with_shape((x.shape[0], height, width, weights.shape[0])),)

    def contract(self, xp: Namespace, x: Tensor, weights: Tensor, signature: Signature) -> Tensor:
        channels, _, _, depth = signature.inputs[1].shape
        groups = signature.input.shape[3] // depth
        by_tap = xp.transpose(xp.reshape(weights, (groups, channels // groups, -1, depth)), (2, 0, 3, 1))
        total = 0
        for index, tap in enumerate(self.window.taps(xp, x, signature.input.shape, 0)):
            if channels == groups and depth == 1:
                total += tap * by_tap[index][:, 0, 0]
            elif depth == 1:
                total += xp.reshape(tap, (-1, groups, 1)) * by_tap[index][:, 0]
            else:
                by_group = xp.transpose(xp.reshape(tap, (-1, groups, depth)), (1, 0, 2))
                total += xp.transpose(xp.matmul(by_group, by_tap[index]), (1, 0, 2))
        return xp.reshape(total, signature.output.shape)

    def banding(self, signature: Signature) -> Banding:
        return self.window.banding(signature)


@dataclass(frozen=True)
class Dense(Weighted):
    """The last axis times weights of [outputs, inputs]."""

    mnemonic = "dense"

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        x, weights, _ = expect_operands(inputs, 3)
        require(weights.rank == 2 and x.shape[-1:] == weights.shape[1:], f"{weights} does not fit {x}")
        return (x.with_shape((*x.shape[:-1], weights.shape[0])),)

    def contract(self, xp: Namespace, x: Tensor, weights: Tensor, signature: Signature) -> Tensor:
        return xp.matmul(x, xp.transpose(weights))

    def banding(self, signature: Signature) -> Banding:
        depth = signature.input.shape[-1]
        if signature.input.size > depth:
            return Banding.row_by_row(row_count(signature.input.shape), signature)
        lengths = [length for length in range(1, LONGEST_DENSE_ROW + 1) if depth % length == 0]
        length = max(lengths, key=lambda length: (length % 4 == 0, length))
        return Banding.row_by_row(depth // length, signature, accumulates=True)


@dataclass(frozen=True)
class MatMul(Operator):
    """The product of two computed tensors, [..., m, k] and [..., k, n], whose leading axes broadcast."""

    mnemonic = "matmul"

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        a, b = expect_operands(inputs, 2)
        require(a.rank >= 2 and b.rank >= 2 and a.shape[-1] == b.shape[-2], f"{a} cannot multiply {b}")
        return (a.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])),)

    def check(self, signature: Signature) -> None:
        types = {(type.dtype, bool(type.quant)) for type in (*signature.inputs, signature.output)}
        supported = [{(DType.FLOAT32, False)}, {(DType.INT8, True)}, {(DType.INT16, True)}]
        require(types in supported, f"it cannot compute {signature}")

    def multiplier(self, signature: Signature) -> Multiplier:
        (a, b), output = signature.inputs, signature.output
        return Multiplier.of(a.scale * b.scale / output.scale, wide=output.dtype == DType.INT16)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        output = signature.output
        if output.dtype.is_float:
            return xp.matmul(*operands)
        a, b = (x.astype(np.float64) - type.zero_point for x, type in zip(operands, signature.inputs, strict=True))
        sums, multiplier = (a @ b).astype(np.int64), self.multiplier(signature)
        steps = rescale_wide(sums, multiplier) if output.dtype == DType.INT16 else rescale(sums, multiplier)
        return apply_clamp(np, steps + output.zero_point, NO_CLAMP, output)

    def macs(self, signature: Signature) -> int:
        return signature.output.size * signature.input.shape[-1]
