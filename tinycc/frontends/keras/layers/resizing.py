"""Layers that scale sequences and images, or cut out their middle."""

from functools import partial
from typing import Any

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.keras.call import Call, Integers, Rule, integer, integers, spatial_axes
from tinycc.frontends.lowering import shapes


def _middle(call: Call, x: Value, size: Pair) -> Value:
    spare = [length - kept for length, kept in zip(x.type.shape[1:3], size, strict=True)]
    crops = [(-(count // 2), count // 2 - count) for count in spare]
    return shapes.pad_or_crop(call.builder, x, [(0, 0), *crops, (0, 0)])


def _largest_alike(x: Value, height: int, width: int) -> Pair:
    """The size of the largest part of an image that has those proportions."""
    _, rows, columns, _ = x.type.shape
    return max(min(rows, columns * height // width), 1), max(min(columns, rows * width // height), 1)


def _resize(
    call: Call,
    x: Value,
    size: list[int],
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    data_format: str | None = None,
) -> Value:
    call.expect(interpolation in ("nearest", "bilinear"), f"{interpolation!r} interpolation")
    height, width = integers(size)
    op = Resize("nearest" if interpolation == "nearest" else "bilinear", (height, width), half_pixel_centers=True)

    def lower(x: Value) -> Value:
        return call.builder.apply(op, _middle(call, x, _largest_alike(x, height, width)) if crop_to_aspect_ratio else x)

    y = call.channels_last(call.cast(x), data_format, lower)
    keeps_integers = not x.type.dtype.is_float and (call.layer.version == 3 or op.kind == "nearest")
    return call.cast(call.apply("round", y), x.type.dtype) if keeps_integers else y


def _resizing(
    call: Call,
    x: Value,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    data_format: str | None = None,
) -> Value:
    x = call.cast(x) if call.layer.version == 2 else x
    return _resize(call, x, [height, width], interpolation, crop_to_aspect_ratio, data_format)


def _center_crop(call: Call, x: Value, height: int, width: int, data_format: str | None = None) -> Value:
    def lower(x: Value) -> Value:
        if height <= x.type.shape[1] and width <= x.type.shape[2]:
            return _middle(call, x, (integer(height), integer(width)))
        return _resize(call, x, [height, width], crop_to_aspect_ratio=True)

    return call.channels_last(call.cast(x), data_format, lower)


def _random_crop(call: Call, x: Value, height: int, width: int, data_format: str | None = None) -> Value:
    """When not training, Keras 2 scales the image. What Keras 3 does depends on the release."""
    size = [x.type.shape[axis] for axis in spatial_axes(x, data_format)]
    call.expect(call.layer.version == 2 or size == [height, width], "another size than its input's, in Keras 3")
    return _resize(call, call.cast(x), [height, width], crop_to_aspect_ratio=True, data_format=data_format)


def _up_sampling(call: Call, x: Value, size: Integers, data_format: str | None = None) -> Value:
    axes = spatial_axes(x, data_format)
    for axis, count in zip(axes, integers(size, len(axes)), strict=True):
        x = shapes.repeat(call.builder, x, axis, count)
    return x


def _up_sampling_2d(
    call: Call, x: Value, size: Integers, interpolation: str = "nearest", data_format: str | None = None
) -> Value:
    factors = zip(spatial_axes(x, data_format), integers(size, 2), strict=True)
    scaled = [x.type.shape[axis] * factor for axis, factor in factors]
    return _resize(call, x, scaled, interpolation, data_format=data_format)


def _block_shuffle(shuffle: Any, call: Call, x: Value, block_size: int, data_format: str = "channels_last") -> Value:
    layout = {"NHWC": "channels_last", "NCHW": "channels_first"}.get(data_format, data_format)
    return call.channels_last(x, layout, lambda x: shuffle(call.builder, x, integers(block_size, 2)))


LAYERS: dict[str, Rule] = {
    "Resizing": _resizing,
    "CenterCrop": _center_crop,
    "RandomCrop": _random_crop,
    "UpSampling1D": _up_sampling,
    "UpSampling2D": _up_sampling_2d,
    "UpSampling3D": _up_sampling,
    **dict.fromkeys(("ops.Resize", "tf.image.resize"), _resize),
    **dict.fromkeys(("ops.DepthToSpace", "tf.nn.depth_to_space"), partial(_block_shuffle, shapes.depth_to_space)),
    **dict.fromkeys(("ops.SpaceToDepth", "tf.nn.space_to_depth"), partial(_block_shuffle, shapes.space_to_depth)),
}
