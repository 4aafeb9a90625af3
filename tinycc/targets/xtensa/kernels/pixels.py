"""What the kernels that take one pixel at a time share: the loop over pixels in C, and over channels in assembly."""

from collections.abc import Callable, Iterator

from tinycc.kernel.band import CHANNEL, ROWS, operand, result
from tinycc.kernel.build import Body, loop
from tinycc.kernel.expressions import Expr, Var
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.machine import Builder
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.table import WORD


def pixel_stride(layer: Contraction) -> int | None:
    """The elements between neighbouring outputs' windows, if each is one run of the input and they lie evenly."""
    (_, width, depth), window = layer.input_shape, layer.window
    if layer.groups > 1 or window.is_padded or window.dilations != (1, 1):
        return None
    if window.size == window.strides == (1, 1):
        return depth
    return window.strides[0] * width * depth if window.size[1] == width else None


def is_one_pixel(layer: Contraction) -> bool:
    return layer.output.size == len(layer.weights)


def each_pixel(layer: Contraction, stride: int, work: Callable[[Expr, Expr], Body]) -> Body:
    """`work` is given where a pixel's window starts, and where the band's first channel of it goes."""
    x, y, pixel = operand(layer.node), result(layer.node) + CHANNEL, Var("pixel")
    if is_one_pixel(layer):
        return work(x, y)
    return loop(pixel, ROWS * layer.output_shape[1], work(x + pixel * stride, y + pixel * len(layer.weights)))


def each_output(asm: Builder, epilogue: Epilogue) -> Iterator[None]:
    """A loop over `channels` of `y`, whose body leaves each sum in `value`, and `record` at the channel's constants.

    The constants that are `apart` wait in stack slots.
    """
    for _ in asm.count_down("channels"):
        yield
        for name in epilogue.constants[1:]:
            if name in epilogue.apart:
                asm.restore(name)
            else:
                epilogue.load(asm, "record", name)
            if name == "shift":
                asm("ssr shift")
        asm(*epilogue.rescale(), f"{epilogue.store} value, y, 0")
        asm.advance("y", epilogue.dtype.itemsize)
        asm.advance("record", WORD * len(epilogue.fields))
