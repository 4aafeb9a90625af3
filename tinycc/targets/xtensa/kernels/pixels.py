"""What the kernels that take one pixel at a time share: the loop over pixels in C, and over outputs in assembly."""

from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.instructions import WORD, Step, advance, offset, overlapped
from tinycc.targets.xtensa.loops import Lines, until


def pixel_stride(layer: Contraction) -> int | None:
    """The elements between neighbouring outputs' windows, if each is one run of the input and they lie evenly."""
    (_, width, depth), window = layer.input_shape, layer.window
    if layer.groups > 1 or window.is_padded or window.dilations != (1, 1):
        return None
    if window.size == window.strides == (1, 1):
        return depth
    return window.strides[0] * width * depth if window.size[1] == width else None


def each_pixel(layer: Contraction, stride: int | None, *work: str) -> str:
    """C that does `work` with `x0` and `y` at each pixel of the band."""
    if layer.output.size == len(layer.weights):
        return lines(*work)
    steps = f"x0 += {stride}, y += {len(layer.weights)}"
    return block(f"for (int left = rows * {layer.output_shape[1]}; left; left--, {steps})", *work)


def pixels_in(layer: Contraction, rows: int) -> int:
    return 1 if layer.banding.accumulates else rows * layer.output_shape[1]


def each_output(epilogue: Epilogue, channels: int, sum_it: Lines, record_bytes: int = 0) -> Lines:
    """A loop over `table` and `y`, in which `sum_it` leaves each sum in `value`. Shared constants come first."""
    size, shared = epilogue.dtype.itemsize, range(0, WORD * len(epilogue.shared), WORD)
    copies = [Step([f"l32i shared{place}, table, {place}"], [f"s32i shared{place}, a1, {place}"]) for place in shared]
    setup = [*overlapped(copies), *advance("table", shared.stop), *offset("end", "y", channels * size)]
    finish = [
        *epilogue.finish("y", spare="below"),
        *advance("y", size),
        *advance("table", WORD * len(epilogue.fields) + record_bytes),
    ]
    body = [*epilogue.load("table", "factor", "shift"), *sum_it, *epilogue.load("table", "above", "below"), *finish]
    return [*setup, until("y", "end", body, lambda _: channels)]
