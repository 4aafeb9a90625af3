"""The real Fourier transform of `tf.signal.stft`, and what may be done with its complex result."""

import math

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType
from tinycc.frontends.lowering import linear, shapes
from tinycc.frontends.tflite.layer import Layer, Lowering

LONGEST_TRANSFORM = 1 << 16


def _turns(rows: int, columns: int, period: int) -> Array:
    return np.asarray(np.exp(-2j * np.pi * np.outer(np.arange(rows), np.arange(columns)) / period))


def _transform(builder: Builder, frames: Value) -> Value:
    """[frames, length] to the real and the imaginary parts, [2, frames, bins].

    One step of Cooley and Tukey's method: two short transforms, each a dense layer, with a rotation between them.
    """
    count, length = frames.type.shape
    short = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    long, kept = length // short, short // 2 + 1
    first, rotation, second = _turns(long, long, long), _turns(short, long, length), _turns(kept, short, short)

    x = shapes.transpose(builder, builder.reshape(frames, (count, long, short)), (0, 2, 1))
    real, imaginary = (linear.dense(builder, x, part) for part in (first.real, first.imag))

    def mixed(of_real: Array, of_imaginary: Array) -> Value:
        products = builder.elementwise("mul", real, of_real), builder.elementwise("mul", imaginary, of_imaginary)
        return builder.elementwise("add", *products)

    x = shapes.concat(builder, [mixed(rotation.real, -rotation.imag), mixed(rotation.imag, rotation.real)], 1)
    matrix = np.block([[second.real, -second.imag], [second.imag, second.real]])
    x = linear.dense(builder, shapes.transpose(builder, x, (0, 2, 1)), matrix)
    x = shapes.transpose(builder, builder.reshape(x, (count, long, 2, kept)), (2, 0, 3, 1))
    return shapes.index_axis(builder, builder.reshape(x, (2, count, kept * long)), 2, slice(length // 2 + 1))


def _rfft(layer: Layer) -> list[Value]:
    x, (height, length), builder = layer.input(), layer.ints(1, 2), layer.builder
    require(x.type.dtype == DType.FLOAT32 and x.type.shape[-2:-1] == (height,) == (1,), "it transforms only one axis")
    require(0 < length <= LONGEST_TRANSFORM and length.bit_count() == 1, f"it cannot transform {length} points")
    frames = shapes.reshape(builder, x, (-1, x.type.shape[-1]))
    parts = _transform(builder, shapes.pad_or_crop(builder, frames, [(0, 0), (0, length - x.type.shape[-1])]))
    return _give(layer, shapes.reshape(builder, parts, (2, *x.type.shape[:-1], -1)))


def _parts(layer: Layer) -> Value:
    require(layer.tensor(0) in layer.scope.spectra, "its operand must come from an RFFT2D")
    return layer.scope.spectra[layer.tensor(0)]


def _give(layer: Layer, parts: Value) -> list[Value]:
    layer.scope.spectra.update(dict.fromkeys(layer.operator.outputs, parts))
    return []


def _magnitude(layer: Layer) -> Value:
    builder = layer.builder
    squares = shapes.unstack(builder, builder.elementwise("square", _parts(layer)), 0)
    return builder.elementwise("sqrt", builder.elementwise("add", *squares))


def _reshape(layer: Layer) -> list[Value]:
    return _give(layer, shapes.reshape(layer.builder, _parts(layer), (2, *layer.ints(1))))


def _squeeze(layer: Layer) -> list[Value]:
    halves, axes = shapes.unstack(layer.builder, _parts(layer), 0), layer.option("squeeze_dims") or None
    shape = shapes.squeeze(layer.builder, halves[0], axes).type.shape
    return _give(layer, layer.builder.reshape(_parts(layer), (2, *shape)))


LOWERINGS: dict[str, Lowering] = {
    "COMPLEX_ABS": _magnitude,
    "IMAG": lambda layer: shapes.index_axis(layer.builder, _parts(layer), 0, 1),
    "REAL": lambda layer: shapes.index_axis(layer.builder, _parts(layer), 0, 0),
    "RFFT2D": _rfft,
}
OF_SPECTRA: dict[str, Lowering] = {"RESHAPE": _reshape, "SQUEEZE": _squeeze}
"""In place of the usual lowerings, where the operand is complex."""
