"""Gathers the kernels for a convolution or dense layer, in each format that its weights allow."""

from collections.abc import Iterator

from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.weighted.depthwise import depthwise_kernel
from tinycc.codegen.plain.weighted.direct import TILE_PIXELS, accumulating_kernel, direct_kernel
from tinycc.codegen.plain.weighted.drivers import image_of, is_depthwise
from tinycc.codegen.plain.weighted.general import GeneralAccumulation
from tinycc.codegen.plain.weighted.layouts import BitmapLayout, CompressedLayout, DenseLayout, WeightLayout
from tinycc.codegen.plain.weighted.patches import patch_kernel
from tinycc.codegen.plain.weighted.streams import WeightStream
from tinycc.codegen.plain.weighted.tiles import TILE_CHANNELS
from tinycc.compiler.graph import Node
from tinycc.compiler.operators.contraction import Weighted
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.sparse import Blocks, ValueCoding, sparse_matrix

INDEX_BITS = (2, 4, 6, 8)
BLOCK_SHAPES = ((1, 1), (1, 4), (4, 1))
MOST_BLOCK_FILL = 1.25
"""Blocks may store this many values for each that is not 0."""
SPARSE_TILE_SUMS = 8


def weighted_kernels(node: Node, op: Weighted) -> list[Kernel]:
    layer = Contraction.of(node)
    assert layer
    accumulation = (GeneralAccumulation if layer.is_replaceable else Accumulation)(layer)
    whole = list(_dense_kernels(accumulation, WeightStream(layer.weights.dtype, ValueCoding())))
    if layer.is_replaceable:
        return whole
    codings = [WeightStream(layer.weights.dtype, coding) for coding in ValueCoding.choices(layer.weights)]
    encoded = [
        *(kernel for stream in codings for kernel in _dense_kernels(accumulation, stream)),
        *_sparse_kernels(accumulation),
    ]
    smaller = [kernel for kernel in encoded if kernel.weight_bytes < whole[0].weight_bytes]
    if wanted := node.inputs[1].type.format:
        return whole + [kernel for kernel in encoded if kernel.weight_format == wanted]
    return whole + [kernel for kernel in smaller if not any(_beats(other, kernel, layer) for other in smaller)]


def _beats(a: Kernel, b: Kernel, layer: Contraction) -> bool:
    """Whether `a` is better in some way and worse in none."""
    first, second = (
        (x.weight_bytes + x.code_bytes, x.scratch_bytes, x.cost(1), x.cost(layer.banding.rows)) for x in (a, b)
    )
    alike = a.accumulator_bytes == b.accumulator_bytes
    return alike and first != second and all(x <= y for x, y in zip(first, second, strict=True))


def _pixel_count(layer: Contraction) -> int:
    return layer.output_shape[0] * layer.output_shape[1]


def _dense_kernels(accumulation: Accumulation, stream: WeightStream) -> Iterator[Kernel]:
    layer = accumulation.layer
    if is_depthwise(layer):
        yield depthwise_kernel(accumulation, stream)
        return
    yield direct_kernel(accumulation, stream)
    if layer.banding.accumulates and layer.banding.rows > 1:
        yield accumulating_kernel(accumulation, stream)
    if layer.groups > 1:
        return
    if not image_of(layer).is_pointwise:
        yield patch_kernel(
            accumulation, DenseLayout(accumulation, stream, TILE_CHANNELS), min(TILE_PIXELS, _pixel_count(layer))
        )
    # Weights that must be decoded are best shared by more pixels. Floats have registers of their own.
    pixels, channels = (4, 4) if accumulation.is_float else (8, 1)
    if (stream.coding.bits or accumulation.weight_cost) and _pixel_count(layer) >= pixels:
        yield patch_kernel(accumulation, DenseLayout(accumulation, stream, channels), pixels)


def _sparse_kernels(accumulation: Accumulation) -> Iterator[Kernel]:
    for layout in _sparse_layouts(accumulation):
        most = min(SPARSE_TILE_SUMS // layout.channels, _pixel_count(accumulation.layer))
        for pixels in sorted({1, min(most, 4), most}):
            yield patch_kernel(accumulation, layout, pixels)


def _sparse_layouts(accumulation: Accumulation) -> Iterator[WeightLayout]:
    layer = accumulation.layer
    if layer.groups > 1 or (matrix := sparse_matrix(layer)) is None:
        return
    singles = Blocks(matrix)
    codings = [ValueCoding(), *ValueCoding.choices(matrix, with_zero=True)]
    for shape in BLOCK_SHAPES:
        if matrix.shape[0] % shape[0] or matrix.shape[1] % shape[1]:
            continue
        blocks = singles if shape == (1, 1) else Blocks(matrix, shape)
        if blocks.density > MOST_BLOCK_FILL * singles.density:
            continue
        for coding in codings:
            stream = WeightStream(matrix.dtype, coding)
            layouts = (CompressedLayout(accumulation, stream, blocks, bits) for bits in INDEX_BITS)
            yield min(layouts, key=lambda layout: sum(x.nbytes for x in layout.constants if x is not None))
    for coding in codings:
        yield BitmapLayout(accumulation, WeightStream(matrix.dtype, coding.within_bytes()), singles)
