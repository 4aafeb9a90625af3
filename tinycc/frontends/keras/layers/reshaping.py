"""Layers that rearrange, pad or crop each sample."""

from tinycc.compiler.graph import Value
from tinycc.frontends.keras.call import Call, Integers, Rule, integers, is_channels_first
from tinycc.frontends.lowering import shapes

Widths = Integers | list[list[int]]


def _flatten(call: Call, x: Value, data_format: str | None = None) -> Value:
    if is_channels_first(data_format) and x.type.rank > 1:
        x = shapes.move_axis(call.builder, x, 1, -1)
    return shapes.reshape(call.builder, x, (x.type.shape[0], -1))


def _reshape(call: Call, x: Value, target_shape: list[int]) -> Value:
    return shapes.reshape(call.builder, x, (x.type.shape[0], *integers(target_shape)))


def _permute(call: Call, x: Value, dims: list[int]) -> Value:
    return shapes.transpose(call.builder, x, (0, *integers(dims)))


def _border(call: Call, x: Value, widths: Widths, data_format: str | None, sign: int) -> Value:
    per_axis = widths if x.type.rank > 3 and isinstance(widths, list) else [widths] * (x.type.rank - 2)
    pairs = [(sign * before, sign * after) for before, after in (integers(pair, 2) for pair in per_axis)]
    pairs.insert(0 if is_channels_first(data_format) else len(pairs), (0, 0))
    return shapes.pad_or_crop(call.builder, x, [(0, 0), *pairs])


def _zero_padding(call: Call, x: Value, padding: Widths, data_format: str | None = None) -> Value:
    return _border(call, x, padding, data_format, 1)


def _cropping(call: Call, x: Value, cropping: Widths, data_format: str | None = None) -> Value:
    return _border(call, x, cropping, data_format, -1)


LAYERS: dict[str, Rule] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": _permute,
    **{f"ZeroPadding{rank}D": _zero_padding for rank in (1, 2, 3)},
    **{f"Cropping{rank}D": _cropping for rank in (1, 2, 3)},
}
