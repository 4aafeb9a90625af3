"""What the kernels of convolutions and dense layers share around their tiles."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tinycc.codegen.plain.kernels import plain_function
from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.windows import FIRST_ROW
from tinycc.compiler.formats import Format
from tinycc.compiler.operators import Dense
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Var, lift, minimum
from tinycc.kernel.statements import Function
from tinycc.kernel.types import Type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.tiling import ceil_divide

CALL_COST = 20


def weighted_kernel(
    accumulation: Accumulation,
    encoding: str,
    summary: str,
    body: Callable[[], Body],
    constants: Iterable[Buffer | None],
    cost: Callable[[int], float],
    code_bytes: float,
    weight_format: Format | None,
    **others: Any,
) -> Kernel:
    """A layer has many long ones. So `cost` and `code_bytes` are formulas, and only a chosen kernel is built."""
    layer = accumulation.layer
    name = "dense"
    if not isinstance(layer.op, Dense):
        name = "{}_{}x{}".format("depthwise" if is_depthwise(layer) else "conv", *layer.window.size)
    stored_as = f" The weights are stored as: {weight_format}." if weight_format else ""

    def generate() -> Function:
        return plain_function(name, summary + stored_as, accumulation.shared_numbers(), body())

    return Kernel(
        f"{encoding}, {weight_format}" if weight_format else encoding,
        generate,
        lambda rows: CALL_COST + cost(rows),
        weight_bytes=sum(x.nbytes for x in (*constants, *accumulation.tables.values()) if x is not None),
        code_bytes=int(code_bytes),
        weight_format=weight_format,
        **others,
    )


def is_depthwise(layer: Contraction) -> bool:
    """Whether each output channel reads just the input channel of its own number."""
    return bool(layer.groups == len(layer.weights) > 1 and layer.weights.shape[3] == 1)


def image_of(layer: Contraction) -> Image:
    return Image.of(layer.window, layer.input_shape, layer.output_shape)


def band_pixels(layer: Contraction) -> Expr:
    return lift(1) if layer.banding.accumulates else ROWS * layer.output_shape[1]


def tiles_in_band(layer: Contraction, pixels: int, rows: int) -> int:
    return 1 if layer.banding.accumulates else ceil_divide(rows * layer.output_shape[1], pixels)


def pixel_number(pixel: int) -> Var:
    """In the band, of one of the tile's pixels."""
    return Var(f"pixel{pixel}")


def result_pointer(layer: Contraction, pixel: int) -> Var:
    return Var(f"out{pixel}", Type.of(layer.output.dtype).pointer(writable=True))


def pixel_tiles(layer: Contraction, pixels: int, *body: Body) -> Body:
    """`body` for each few pixels of the band. Where they run out, the last pixel is computed several times."""
    count, first, y = band_pixels(layer), pixel_number(0), band.result(layer.node)
    numbers = [let(pixel_number(pixel), minimum(first + pixel, count - 1)) for pixel in range(1, pixels)]
    results = [let(result_pointer(layer, n), y + pixel_number(n) * layer.output_shape[2]) for n in range(pixels)]
    return let(FIRST_ROW, image_of(layer).first_row), loop(first, count, numbers, results, body, step=pixels)


def whole_tile(accumulation: Accumulation, pixels: int, channels: int, first: Expr, multiply: Body) -> Iterator[Body]:
    """Inside `pixel_tiles`: starts the accumulators of the channels from `first`, adds to them, and stores results."""
    yield accumulation.declare(pixels, channels, first), multiply
    yield accumulation.finish(
        pixels, channels, first, lambda n, channel: result_pointer(accumulation.layer, n)[channel]
    )
