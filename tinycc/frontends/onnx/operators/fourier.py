"""Lowers ONNX's Fourier transforms. A signal's last axis holds its real part, and any imaginary one."""

from collections.abc import Callable

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import fourier, linear, shapes
from tinycc.frontends.onnx.layer import Layer, Lowering


def _transform(builder: Builder, signals: Value, length: int, inverse: bool, one_sided: bool) -> Value:
    """Of [*batch, samples, parts]. Only the usual kind, real and one-sided, is fast."""
    *batch, samples, parts = signals.type.shape
    require(length > 0 and parts in (1, 2), f"it cannot transform {signals.type} over {length} points")
    rows = shapes.reshape(builder, signals, (-1, samples * parts))
    if one_sided and not inverse:
        require(parts == 1, "a one-sided spectrum needs a real signal")
        spectra = fourier.real_transform(builder, shapes.pad_or_crop(builder, rows, [(0, 0), (0, length - samples)]))
        return shapes.reshape(builder, shapes.move_axis(builder, spectra, 0, -1), (*batch, -1, 2))
    basis = _basis(np.fft.irfft if one_sided else np.fft.ifft if inverse else np.fft.fft, length, samples, parts)
    return builder.reshape(linear.dense(builder, rows, basis.reshape(-1, samples * parts)), (*batch, *basis.shape[:2]))


def _basis(transform: Callable[[Array, int], Array], length: int, samples: int, parts: int) -> Array:
    """The transform's answer to each impulse, as weights of [results, their parts, samples, their parts]."""
    verify_type(TensorType((max(length, samples), 2, samples, 2), DType.FLOAT32))
    impulses = np.eye(samples, dtype=np.float32)
    answers = np.stack([transform(impulses * unit, length).T for unit in (1, 1j)[:parts]], axis=-1)
    return np.stack([answers.real, answers.imag] if np.iscomplexobj(answers) else [answers], axis=1)


def _dft(layer: Layer) -> Value:
    builder, x, inverse, one_sided = layer.builder, layer.input(), layer.flag("inverse"), layer.flag("onesided")
    given = layer.integer("axis", 1) if layer.opset < 20 else layer.whole_number(2, -2)
    axis = shapes.normalize_axis(given, x.type.rank)
    require(axis < x.type.rank - 1, "its axis is that of the real and imaginary parts")
    samples = x.type.shape[axis]
    length = layer.whole_number(1, 2 * (samples - 1) if inverse and one_sided else samples)
    results = _transform(builder, shapes.move_axis(builder, x, axis, -2), length, inverse, one_sided)
    return shapes.move_axis(builder, results, -2, axis)


def _short_time(layer: Layer) -> Value:
    builder, window, (batch, samples, *parts) = layer.builder, layer.optional(2), layer.shape()
    require(parts in ([], [1]), "its signal must be real")  # PyTorch's older exporter leaves out the last axis.
    length = layer.whole_number(3, window.type.size if window else samples)
    frames = fourier.framed(builder, builder.reshape(layer.input(), (batch, samples)), length, layer.whole_number(1))
    frames = builder.elementwise("mul", frames, window) if window else frames
    return _transform(builder, shapes.expand_dims(builder, frames, -1), length, False, layer.flag("onesided", True))


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _short_time}
