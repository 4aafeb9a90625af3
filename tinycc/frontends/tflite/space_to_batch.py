"""SPACE_TO_BATCH_ND and its inverse, which TensorFlow puts around a convolution in place of a dilation."""

import math
from dataclasses import replace

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Window
from tinycc.compiler.operators.base import require
from tinycc.frontends.lowering import shapes
from tinycc.frontends.tflite.contraction import convolve, window_of
from tinycc.frontends.tflite.layer import Layer, Lowering

RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
LONGEST_RESHAPE_CHAIN = 4


def _block(layer: Layer) -> tuple[int, ...]:
    block, x = layer.ints(1), layer.input().type
    require(x.rank in (3, 4) and len(block) == x.rank - 2 and min(block) > 0, f"blocks of {block} do not fit {x}")
    return block


def _space_to_batch(layer: Layer) -> Value:
    block, builder = _block(layer), layer.builder
    x = layer.with_quant(layer.input(), layer.result.quant)
    x = shapes.pad_or_crop(builder, x, [(0, 0), *layer.pairs(2, len(block)), (0, 0)])
    batch, *lengths, channels = x.type.shape
    counts = [length // size for length, size in zip(lengths, block, strict=True)]
    x = builder.reshape(x, (batch, *(n for pair in zip(counts, block, strict=True) for n in pair), channels))
    last = x.type.rank - 1
    x = shapes.transpose(builder, x, (*range(2, last, 2), 0, *range(1, last, 2), last))
    return shapes.reshape(builder, x, (-1, *counts, channels))


def _batch_to_space(layer: Layer) -> Value:
    if dilated := _dilated_convolution(layer):
        return dilated
    block, builder = _block(layer), layer.builder
    (_, *counts, channels), rank = layer.input().type.shape, len(block)
    x = shapes.reshape(builder, layer.input(), (*block, -1, *counts, channels))
    x = shapes.transpose(builder, x, (rank, *(a for i in range(rank) for a in (rank + 1 + i, i)), 2 * rank + 1))
    x = shapes.reshape(builder, x, (-1, *(count * size for count, size in zip(counts, block, strict=True)), channels))
    crops = [(-before, -after) for before, after in layer.pairs(2, rank)]
    return shapes.pad_or_crop(builder, x, [(0, 0), *crops, (0, 0)])


def _source(layer: Layer, *kinds: str) -> Layer | None:
    """The layer of one of those kinds that gives the first operand, but for reshapes that keep its scale."""
    source = layer
    for _ in range(LONGEST_RESHAPE_CHAIN):
        if (operator := layer.scope.producers.get(source.tensor(0))) is None:
            break
        source = Layer(layer.scope, operator)
        if operator.kind in kinds:
            return source if source.result.same_elements(layer.input().type) else None
        if operator.kind not in RESHAPES:
            break
    return None


def _dilated_convolution(inverse: Layer) -> Value | None:
    """The one convolution that computes the same as these three layers, if they are such a pattern."""
    conv = _source(inverse, "CONV_2D", "DEPTHWISE_CONV_2D")
    forward = conv and _source(conv, "SPACE_TO_BATCH_ND")
    if not conv or not forward or _block(forward) != _block(inverse):
        return None
    block, window, builder = _block(inverse), window_of(conv), inverse.builder
    batched, convolved = (layer.scope.value(layer.operator.outputs[0]).type.shape for layer in (forward, conv))
    image = conv.input().type.shape
    # A sequence runs as an image of height 1 or of width 1.
    unit = [] if len(block) == 2 else [1 if image[1] == 1 else 2]

    def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(length for axis, length in enumerate(shape) if axis not in unit)

    same_layout = math.prod(image) == math.prod(batched) and squeezed(image) == batched
    if window != Window(window.size) or not same_layout or squeezed(convolved) != inverse.input().type.shape:
        return None
    borders = zip(forward.pairs(2, len(block)), inverse.pairs(2, len(block)), strict=True)
    widths, dilations = [(pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in borders], list(block)
    for axis in unit:
        widths.insert(axis - 1, (0, 0))
        dilations.insert(axis - 1, 1)
    x = shapes.expand_dims(builder, inverse.with_quant(forward.input(), forward.result.quant), *unit)
    x = shapes.pad_or_crop(builder, x, [(0, 0), *((min(a, 0), min(b, 0)) for a, b in widths), (0, 0)])
    rows, columns = ((max(before, 0), max(after, 0)) for before, after in widths)
    window = replace(window, dilations=(dilations[0], dilations[1]), pads=(rows, columns))
    return shapes.squeeze(builder, convolve(conv, x, window), unit)


LOWERINGS: dict[str, Lowering] = {"BATCH_TO_SPACE_ND": _batch_to_space, "SPACE_TO_BATCH_ND": _space_to_batch}
