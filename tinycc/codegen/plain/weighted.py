"""Gathers the kernels for a convolution or dense layer, in each format that its weights allow."""

from collections.abc import Iterator

from tinycc.codegen.plain.arithmetic import Arithmetic
from tinycc.codegen.plain.convolution import TILE_PIXELS, accumulating_kernel, direct_kernel, sliding_of
from tinycc.codegen.plain.depthwise import depthwise_kernel
from tinycc.codegen.plain.layouts import BitmapLayout, CompressedLayout, DenseLayout
from tinycc.codegen.plain.patches import Layout, patch_kernel
from tinycc.codegen.plain.streams import Values
from tinycc.codegen.plain.tiles import TILE_CHANNELS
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
    arithmetic = Arithmetic(layer)
    whole = list(_dense_kernels(arithmetic, Values(layer.weights.dtype, ValueCoding())))
    codings = [Values(layer.weights.dtype, coding) for coding in ValueCoding.choices(layer.weights)]
    encoded = [
        *(kernel for values in codings for kernel in _dense_kernels(arithmetic, values)),
        *_sparse_kernels(arithmetic),
    ]
    smaller = [kernel for kernel in encoded if kernel.weight_bytes < whole[0].weight_bytes]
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


def _dense_kernels(arithmetic: Arithmetic, values: Values) -> Iterator[Kernel]:
    layer = arithmetic.layer
    if layer.groups == len(layer.weights) > 1 and layer.weights.shape[3] == 1:
        yield depthwise_kernel(layer, values)
        return
    yield direct_kernel(arithmetic, values)
    if layer.banding.accumulates and layer.banding.rows > 1:
        yield accumulating_kernel(arithmetic, values)
    if layer.groups > 1:
        return
    if not sliding_of(layer).is_pointwise:
        yield patch_kernel(
            arithmetic, DenseLayout(arithmetic, values, TILE_CHANNELS), min(TILE_PIXELS, _pixel_count(layer))
        )
    # Weights that must be decoded are best shared by more pixels. Floats have registers of their own.
    pixels, channels = (4, 4) if arithmetic.is_float else (8, 1)
    if (values.coding.bits or arithmetic.weight_cost) and _pixel_count(layer) >= pixels:
        yield patch_kernel(arithmetic, DenseLayout(arithmetic, values, channels), pixels)


def _sparse_kernels(arithmetic: Arithmetic) -> Iterator[Kernel]:
    for layout in _sparse_layouts(arithmetic):
        most = min(SPARSE_TILE_SUMS // layout.channels, _pixel_count(arithmetic.layer))
        for pixels in sorted({1, min(most, 4), most}):
            yield patch_kernel(arithmetic, layout, pixels)


def _sparse_layouts(arithmetic: Arithmetic) -> Iterator[Layout]:
    layer = arithmetic.layer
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
            values = Values(matrix.dtype, coding)
            yield min(
                (CompressedLayout(arithmetic, values, blocks, bits) for bits in INDEX_BITS), key=lambda x: x.nbytes
            )
    for coding in codings:
        yield BitmapLayout(arithmetic, Values(matrix.dtype, coding.within_bytes()), singles)
