"""Operators that compute each element from the same position of their operands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import (
    Banding,
    Operator,
    RowWindow,
    Signature,
    apply_clamp,
    check_clamp,
    expect_operands,
    require,
    row_axis,
    row_count,
)
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.operators.integer_rules import integer_rule
from tinycc.compiler.types import DType, Shape, TensorType
from tinycc.errors import ModelError


@dataclass(frozen=True)
class Elementwise(Operator):
    """One of the elementwise functions, with NumPy's broadcasting, then a clamp."""

    mnemonic = "elementwise"

    function: str
    alpha: float = 0.0
    clamp: Clamp = NO_CLAMP

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(self.function in FUNCTIONS, f"there is no function {self.function!r}")
        function = FUNCTIONS[self.function]
        shape = broadcast_shapes(*(type.shape for type in expect_operands(inputs, function.arity)))
        like = inputs[1] if self.function == "select" else inputs[0]
        return (TensorType(shape, DType.BOOL) if function.boolean else like.with_shape(shape),)

    def check(self, signature: Signature) -> None:
        check_clamp(self.clamp)
        function = FUNCTIONS[self.function]
        operands = signature.inputs[1:] if self.function == "select" else signature.inputs
        real = {bool(type.quant) or type.dtype.is_float for type in operands}
        if real == {False}:
            takes_bool = function.boolean or self.function in ("convert", "select", "minimum", "maximum")
            supported = function.integers and (takes_bool or all(type.dtype != DType.BOOL for type in operands))
        else:
            supported = real == {True} and self.function not in ("logical_and", "logical_or")
        require(supported, f"{self.function} cannot take {signature}")
        require(all(not type.quant or type.quant.axis is None for type in operands), "each operand needs one scale")

    @np.errstate(all="ignore")  # Infinities are results too, in the tables that kernels make with this.
    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        output = signature.output
        if rule := integer_rule(self.function, signature):
            return apply_clamp(xp, rule(xp, [xp.widen(x) for x in operands], signature, self.alpha), self.clamp, output)
        function = FUNCTIONS[self.function]
        reals = [_real(xp, x, type) for x, type in zip(operands, signature.inputs, strict=True)]
        result = function.compute(xp, *reals, *([self.alpha] if function.takes_alpha else []))
        if output.quant:
            steps = xp.cast(result, DType.FLOAT32) / output.scale
            reach = float(min(output.dtype.bounds[1] - output.dtype.bounds[0], 1 << 30))
            result = xp.widen(xp.round_half_away(xp.clip(steps, -reach, reach))) + output.zero_point
        elif output.dtype.is_float:
            result = xp.cast(result, DType.FLOAT32)
        return apply_clamp(xp, result, self.clamp, output)

    def banding(self, signature: Signature) -> Banding:
        shape = signature.output.shape
        axis, rows = row_axis(shape), row_count(shape)

        def window(type: TensorType) -> RowWindow | None:
            aligned = (1,) * (len(shape) - type.rank) + type.shape
            return RowWindow(rows) if axis is None or aligned[axis] == rows else None

        return Banding(rows, tuple(map(window, signature.inputs)))


@dataclass(frozen=True)
class Lookup(Operator):
    """Any function of one 8-bit value, as a table of its 256 results indexed by that value's unsigned byte."""

    mnemonic = "lookup"
    constant_operands = (1,)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        x, table = expect_operands(inputs, 2)
        require(x.dtype.itemsize == 1 and table.shape == (256,), f"{x} cannot index {table}")
        return (table.with_shape(x.shape),)

    def check(self, signature: Signature) -> None:
        require(signature.output.same_elements(signature.inputs[1]), "its result must be like its table")

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        x, table = operands
        return table[x.astype(np.uint8)]

    def banding(self, signature: Signature) -> Banding:
        return Banding.row_by_row(row_count(signature.input.shape), signature)


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def _real(xp: Namespace, x: Tensor, type: TensorType) -> Tensor:
    if type.quant:
        return xp.cast(xp.widen(x) - type.zero_point, DType.FLOAT32) * type.scale
    return xp.cast(x, DType.FLOAT32) if type.dtype.is_float else x
