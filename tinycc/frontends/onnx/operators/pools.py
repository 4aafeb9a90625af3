"""Lowers ONNX's pools."""

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.lowering import pools, reductions, shapes
from tinycc.frontends.lowering.pools import PoolKind
from tinycc.frontends.lowering.reductions import ReduceKind
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand
from tinycc.frontends.onnx.operators.windows import channels_last, padding, strides_and_dilations


def _pool(layer: Layer, x: Value, kind: PoolKind, counts_pads: bool = False, counts_overhang: bool = False) -> Value:
    """The pads and the overhang that are counted become zeros in the input, and the others the pool's padding."""
    builder, size = layer.builder, layer.integers("kernel_shape")
    strides, dilations = strides_and_dilations(layer, len(size))
    pads, rounds_up = padding(layer, size, strides, dilations), layer.flag("ceil_mode")
    counted, uncounted = [], []
    for length, taps, stride, dilation, widths in zip(x.type.shape[2:], size, strides, dilations, pads, strict=True):
        before, after = widths
        overhang = _overhang(length, (taps - 1) * dilation + 1, stride, widths) if rounds_up else 0
        zeros = (before, after + overhang * counts_overhang) if counts_pads else (0, 0)
        counted.append(zeros)
        uncounted.append((before - zeros[0], after + overhang - zeros[1]))

    def pool(image: Value) -> Value:
        padded = shapes.pad_or_crop(builder, image, [(0, 0), *counted, (0, 0)])
        return pools.pool(builder, padded, kind, size, strides, dilations, uncounted)

    return channels_last(builder, x, pool)


def _overhang(length: int, extent: int, stride: int, pads: Pair) -> int:
    """How far a last, partial window reaches past the padding. One that would start after the input is dropped."""
    span = length + sum(pads) - extent
    extra = -span % stride
    return extra if span + extra < length + pads[0] else 0


def average_pool(layer: Layer, counts_overhang: bool = False) -> Value:
    return _pool(layer, layer.input(), "average", layer.flag("count_include_pad"), counts_overhang)


def _max_pool(layer: Layer) -> Operand:
    layer.discard("storage_order")  # It concerns the indices, an output that is refused.
    return layer.move(lambda x: _pool(layer, x, "max"))


def global_pool(layer: Layer, kind: ReduceKind = "mean") -> Value:
    x = layer.input()
    return reductions.reduce(layer.builder, x, kind, range(2, x.type.rank), keep_axes=True)


LOWERINGS: dict[str, Lowering] = {
    "AveragePool": average_pool,
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": lambda layer: global_pool(layer, "max"),
    "MaxPool": _max_pool,
}
