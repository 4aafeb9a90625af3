"""TensorFlow's own operators, which a conversion with SELECT_TF_OPS leaves where TFLite has none that fits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.lowering import pools, windows
from tinycc.frontends.tflite.custom_options import flex_attributes
from tinycc.frontends.tflite.layer import Layer, Lowering

Builtin = Callable[[Layer], Layer]
"""Gives a Flex operator the operands and options of the builtin one that does the same."""


def _as(kind: str) -> Builtin:
    return lambda layer: replace(layer, operator=replace(layer.operator, kind=kind))


def _strided_slice(layer: Layer) -> Layer:
    masks = {name: mask for name, mask in flex_attributes(layer.operator).items() if isinstance(mask, int)}
    return replace(layer, operator=replace(layer.operator, kind="STRIDED_SLICE", options=masks))


def _concatenation(layer: Layer) -> Layer:
    """Its last operand is the axis."""
    inputs = layer.operator.inputs[:-1]
    options = {"axis": layer.scalar(len(inputs))}
    return replace(layer, operator=replace(layer.operator, kind="CONCATENATION", inputs=inputs, options=options))


def _pool_3d(layer: Layer, kind: pools.PoolKind) -> Value:
    x, attributes = layer.input(), flex_attributes(layer.operator)
    require(attributes.get("data_format", b"NDHWC") == b"NDHWC", "build it with its channels last")
    size, strides, padding = (attributes.get(name, ()) for name in ("ksize", "strides", "padding"))
    is_spatial = all(isinstance(each, tuple) and len(each) == 5 and each[0] == each[4] == 1 for each in (size, strides))
    require(is_spatial and x.type.rank == 5, "it must pool over the three middle axes of five")
    require(padding in (b"SAME", b"VALID"), "its padding is neither SAME nor VALID")
    size, strides = size[1:4], strides[1:4]
    pads = list(map(windows.same_pads, x.type.shape[1:4], size, strides)) if padding == b"SAME" else [(0, 0)] * 3
    return pools.pool(layer.builder, x, kind, size, strides, (1, 1, 1), pads)


BUILTINS: dict[str, Builtin] = {
    "CUSTOM:FlexAddV2": _as("ADD"),
    "CUSTOM:FlexConcatV2": _concatenation,
    "CUSTOM:FlexExp": _as("EXP"),
    "CUSTOM:FlexMul": _as("MUL"),
    "CUSTOM:FlexNeg": _as("NEG"),
    "CUSTOM:FlexPad": _as("PAD"),
    "CUSTOM:FlexRealDiv": _as("DIV"),
    "CUSTOM:FlexSlice": _as("SLICE"),
    "CUSTOM:FlexStridedSlice": _strided_slice,
    "CUSTOM:FlexSub": _as("SUB"),
    "CUSTOM:FlexTranspose": _as("TRANSPOSE"),
}
"""The converter leaves these where the operands are complex, or have many axes."""

LOWERINGS: dict[str, Lowering] = {
    "CUSTOM:FlexAvgPool3D": partial(_pool_3d, kind="average"),
    "CUSTOM:FlexMaxPool3D": partial(_pool_3d, kind="max"),
}
