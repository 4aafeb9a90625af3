"""Float convolution over three axes, channels last."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Array
from tinycc.frontends.lowering import shapes, windows
from tinycc.frontends.lowering.linear import Constant


def conv3d(
    builder: Builder,
    x: Value,
    weights: Array,
    bias: Constant | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Literal["same", "valid"] | Sequence[Pair],
    clamp: Clamp = NO_CLAMP,
) -> Value:
    """A 2-D convolution of each output plane, whose channels are those of all the planes that it reads.

    `x` is [batch, depth, height, width, channels], and weights are [outputs, depth, height, width, channels].
    """
    fits = x.type.rank == weights.ndim == 5 and weights.size and x.type.shape[4] == weights.shape[4]
    require(fits, f"weights of {list(weights.shape)} do not fit {x.type}")
    (batch, depth, height, width, _), taps = x.type.shape, weights.shape[1]
    depth_padding, plane_padding = (padding, padding) if isinstance(padding, str) else (padding[:1], padding[1:])
    along = windows.make_window([depth], [taps], strides[:1], dilations[:1], depth_padding)
    count, _ = along.output_size((batch, depth, 1, 1))
    padded = shapes.pad_or_crop(builder, x, [(0, 0), along.pads[0], (0, 0), (0, 0), (0, 0)])
    starts = range(0, along.extent(0), dilations[0])
    planes = [shapes.index_axis(builder, padded, 1, slice(at, at + count * strides[0], strides[0])) for at in starts]
    images = shapes.reshape(builder, shapes.concat(builder, planes, 4), (batch * count, height, width, -1))
    filters = np.moveaxis(weights, 1, 3).reshape(len(weights), *weights.shape[2:4], -1)
    result = windows.conv(builder, images, filters, bias, strides[1:], dilations[1:], plane_padding, clamp)
    return builder.reshape(result, (batch, count, *result.type.shape[1:]))
