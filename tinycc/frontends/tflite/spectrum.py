"""The real Fourier transform of `tf.signal.stft`, and what may be done with its complex result."""

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import fourier, shapes
from tinycc.frontends.tflite.layer import Layer, Lowering

LONGEST_TRANSFORM = 1 << 16


def _rfft(layer: Layer) -> list[Value]:
    x, (height, length), builder = layer.input(), layer.ints(1, 2), layer.builder
    require(x.type.dtype == DType.FLOAT32 and x.type.shape[-2:-1] == (height,) == (1,), "it transforms only one axis")
    require(0 < length <= LONGEST_TRANSFORM and length.bit_count() == 1, f"it cannot transform {length} points")
    frames = shapes.reshape(builder, x, (-1, x.type.shape[-1]))
    fitted = shapes.pad_or_crop(builder, frames, [(0, 0), (0, length - x.type.shape[-1])])
    parts = fourier.real_transform(builder, fitted)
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
