"""Lowers ONNX's Fourier transforms. A signal's last axis holds its real part, and any imaginary one."""

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.lowering import fourier, shapes
from tinycc.frontends.onnx.layer import Layer, Lowering


def _dft(layer: Layer) -> Value:
    builder, x, inverse, one_sided = layer.builder, layer.input(), layer.flag("inverse"), layer.flag("onesided")
    given = layer.integer("axis", 1) if layer.opset < 20 else layer.whole_number(2, -2)
    axis = shapes.normalize_axis(given, x.type.rank)
    require(axis < x.type.rank - 1, "its axis is that of the real and imaginary parts")
    samples = x.type.shape[axis]
    length = layer.whole_number(1, 2 * (samples - 1) if inverse and one_sided else samples)
    results = fourier.transform(builder, shapes.move_axis(builder, x, axis, -2), length, inverse, one_sided)
    return shapes.move_axis(builder, results, -2, axis)


def _short_time(layer: Layer) -> Value:
    builder, window, (batch, samples, *parts) = layer.builder, layer.optional(2), layer.shape()
    require(parts in ([], [1]), "its signal must be real")  # PyTorch's older exporter leaves out the last axis.
    length = layer.whole_number(3, window.type.size if window else samples)
    frames = fourier.framed(builder, builder.reshape(layer.input(), (batch, samples)), length, layer.whole_number(1))
    frames = builder.elementwise("mul", frames, window) if window else frames
    return fourier.transform(
        builder, shapes.expand_dims(builder, frames, -1), length, False, layer.flag("onesided", True)
    )


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _short_time}
