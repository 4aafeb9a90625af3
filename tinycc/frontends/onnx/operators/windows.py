"""What ONNX's convolutions and pools share: their attributes, and channels that come first."""

from collections.abc import Callable, Sequence

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.lowering import shapes
from tinycc.frontends.lowering.windows import same_pads
from tinycc.frontends.onnx.layer import Layer


def channels_last(builder: Builder, x: Value, lower: Callable[[Value], Value]) -> Value:
    return shapes.move_axis(builder, lower(shapes.move_axis(builder, x, 1, -1)), -1, 1)


def strides_and_dilations(layer: Layer, axes: int) -> tuple[list[int], list[int]]:
    return layer.integers("strides", [1] * axes), layer.integers("dilations", [1] * axes)


def rule_and_pads(layer: Layer, axes: int) -> tuple[str, list[Pair]]:
    """The padding as it is given. Under a rule other than NOTSET, the pads are zeros."""
    rule = layer.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER") or "NOTSET"
    widths = layer.integers("pads", [0] * 2 * axes)
    require(rule == "NOTSET" or not any(widths), "it has both pads and auto_pad")
    return rule, list(zip(widths[:axes], widths[axes:], strict=True))


def padding(layer: Layer, size: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> list[Pair]:
    """The widths before and after each spatial axis of the first input."""
    rule, pads = rule_and_pads(layer, len(size))
    if not rule.startswith("SAME"):
        return pads
    pads = [same_pads(*axis) for axis in zip(layer.shape()[2:], size, strides, dilations, strict=True)]
    return pads if rule == "SAME_UPPER" else [(after, before) for before, after in pads]
