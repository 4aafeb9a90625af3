"""Complex tensors, held as a real and an imaginary one, and the Fourier transforms that make and take them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.elementwise import broadcast_shapes
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import fourier, shapes
from tinycc.frontends.tflite import elementwise, indexing, movement
from tinycc.frontends.tflite.layer import Layer, Lowering
from tinycc.frontends.tflite.model_file import COMPLEX, FileTensor

LONGEST_TRANSFORM = 1 << 16
PART_BY_PART = (
    *("ADD", "SUB", "NEG", "CONCATENATION", "EXPAND_DIMS", "GATHER", "PACK", "PAD", "RESHAPE", "REVERSE_V2"),
    *("SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
)
_OF_REALS = elementwise.LOWERINGS | indexing.LOWERINGS | movement.LOWERINGS


def _parts(layer: Layer, index: int = 0) -> Sequence[Value]:
    tensor = layer.tensor(index)
    if tensor in layer.scope.spectra:
        return layer.scope.spectra[tensor]
    is_constant = tensor.element == COMPLEX and layer.session.file.buffers[tensor.buffer].size
    require(is_constant, f"{tensor.name!r} must be a complex constant, or be computed in the same subgraph")
    pairs = layer.session.constant(replace(tensor, element="float32", shape=(*tensor.shape, 2)))
    return shapes.unstack(layer.builder, pairs, -1)


def _give(layer: Layer, *results: Sequence[Value]) -> list[Value]:
    """Each result is its two parts."""
    outputs = layer.operator.outputs
    require([x.element for x in outputs] == [COMPLEX] * len(results), f"it must have {len(results)} complex results")
    layer.scope.spectra.update(zip(outputs, results, strict=True))
    return []


def _of_part(layer: Layer, part: int) -> Sequence[Value]:
    """The results of the same operator for only the real parts of its operands, or only the imaginary ones."""

    def as_real(tensor: FileTensor) -> FileTensor:
        return replace(tensor, element="float32") if tensor.element == COMPLEX else tensor

    inputs = list(layer.operator.inputs)
    for index, tensor in enumerate(layer.operator.inputs):
        if tensor and tensor.element == COMPLEX:
            inputs[index] = stand_in = as_real(tensor)
            layer.scope.bind(stand_in, _parts(layer, index)[part])
    operator = replace(layer.operator, inputs=tuple(inputs), outputs=tuple(map(as_real, layer.operator.outputs)))
    results = _OF_REALS[operator.kind](replace(layer, operator=operator))
    return [results] if isinstance(results, Value) else results


def _part_by_part(layer: Layer) -> list[Value]:
    return _give(layer, *zip(_of_part(layer, 0), _of_part(layer, 1), strict=True))


def _cast(layer: Layer) -> Value | list[Value]:
    if layer.tensor(0).element == COMPLEX:
        return _of_part(layer, 0)[0]
    (real,) = _of_part(layer, 0)
    return _give(layer, (real, Value.constant(np.zeros(real.type.shape, np.float32))))


def _is_zero(x: Value) -> bool:
    return x.is_constant and not x.array.any()


def _multiply(layer: Layer) -> list[Value]:
    """A mask that was cast to complex has no imaginary part, which saves half the work."""
    emit, factors = layer.builder.elementwise, [_parts(layer, 0), _parts(layer, 1)]
    (a, b), (c, d) = sorted(factors, key=lambda parts: _is_zero(parts[1]))
    real, imaginary = emit("mul", a, c), emit("mul", b, c)
    if not _is_zero(d):
        real, imaginary = emit("sub", real, emit("mul", b, d)), emit("add", imaginary, emit("mul", a, d))
    return _give(layer, (real, imaginary))


def _divide(layer: Layer) -> list[Value]:
    real, imaginary = _parts(layer, 1)
    require(_is_zero(imaginary), "it divides by a complex number; multiply by the conjugate over the squared magnitude")
    return _give(layer, [layer.builder.elementwise("div", part, real) for part in _parts(layer)])


def _exponential(layer: Layer) -> list[Value]:
    emit, (real, imaginary) = layer.builder.elementwise, _parts(layer)
    radius = emit("exp", real)
    return _give(layer, [emit("mul", radius, emit(function, imaginary)) for function in ("cos", "sin")])


def _conjugate(layer: Layer) -> list[Value]:
    real, imaginary = _parts(layer)
    return _give(layer, (real, layer.builder.elementwise("neg", imaginary)))


def _complex(layer: Layer) -> list[Value]:
    parts = layer.input(0), layer.input(1)
    require(all(part.type.dtype == DType.FLOAT32 for part in parts), "its parts must be float32")
    shape = broadcast_shapes(*(part.type.shape for part in parts))
    return _give(layer, [shapes.broadcast(layer.builder, part, shape) for part in parts])


def _magnitude(layer: Layer) -> Value:
    emit = layer.builder.elementwise
    return emit("sqrt", emit("add", *(emit("square", part) for part in _parts(layer))))


def _checked(length: int) -> int:
    require(0 < length <= LONGEST_TRANSFORM, f"it cannot transform {length} points")
    return length


def _rfft(layer: Layer, length: int) -> list[Value]:
    x, builder = layer.input(), layer.builder
    require(x.type.dtype == DType.FLOAT32 and x.type.rank, f"it cannot transform {x.type}")
    frames = shapes.reshape(builder, x, (-1, x.type.shape[-1]))
    fitted = shapes.pad_or_crop(builder, frames, [(0, 0), (0, _checked(length) - x.type.shape[-1])])
    parts = shapes.reshape(builder, fourier.real_transform(builder, fitted), (2, *x.type.shape[:-1], -1))
    return _give(layer, shapes.unstack(builder, parts, 0))


def _rfft_2d(layer: Layer) -> list[Value]:
    height, length = layer.ints(1, 2)
    require(layer.input().type.shape[-2:-1] == (height,) == (1,), "it transforms only one axis")
    return _rfft(layer, length)


def _signal(layer: Layer) -> Value:
    """The operand with its parts along a last axis."""
    require(_parts(layer)[0].type.rank, "it cannot transform a scalar")
    return shapes.stack(layer.builder, _parts(layer), -1)


def _irfft(layer: Layer) -> Value:
    signals = fourier.transform(layer.builder, _signal(layer), _checked(layer.scalar(1)), inverse=True, one_sided=True)
    return shapes.squeeze(layer.builder, signals, [-1])


def _fft(layer: Layer, inverse: bool) -> list[Value]:
    x = _signal(layer)
    spectra = fourier.transform(layer.builder, x, x.type.shape[-2], inverse, one_sided=False)
    return _give(layer, shapes.unstack(layer.builder, spectra, -1))


LOWERINGS: dict[str, Lowering] = {
    "COMPLEX_ABS": _magnitude,
    "CUSTOM:FlexAngle": lambda layer: layer.builder.elementwise("atan2", *reversed(_parts(layer))),
    "CUSTOM:FlexComplex": _complex,
    "CUSTOM:FlexConj": _conjugate,
    "CUSTOM:FlexFFT": partial(_fft, inverse=False),
    "CUSTOM:FlexIFFT": partial(_fft, inverse=True),
    "CUSTOM:FlexIRFFT": _irfft,
    "CUSTOM:FlexRFFT": lambda layer: _rfft(layer, layer.scalar(1)),
    "IMAG": lambda layer: _parts(layer)[1],
    "REAL": lambda layer: _parts(layer)[0],
    "RFFT2D": _rfft_2d,
}
OF_SPECTRA: dict[str, Lowering] = dict.fromkeys(PART_BY_PART, _part_by_part) | {
    "CAST": _cast,
    "DIV": _divide,
    "EXP": _exponential,
    "MUL": _multiply,
    "SHAPE": lambda layer: _of_part(layer, 0)[0],
}
"""In place of the usual lowerings, where an operand or a result is complex."""
