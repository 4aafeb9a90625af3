"""Keras 3's spectrogram, whose Fourier basis and window are weights."""

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.frontends.keras.call import EPSILON, Call, Rule, integer, is_channels_first
from tinycc.frontends.lowering import shapes, windows

MODES = ("real", "imag", "stft", "psd", "magnitude", "log")


def _spectrogram(
    call: Call,
    x: Value,
    mode: str,
    frame_length: int,
    frame_step: int | None,
    padding: windows.Padding,
    expand_dims: bool,
    data_format: str | None,
) -> Value:
    builder, channels_first = call.builder, is_channels_first(data_format)
    call.expect(mode in MODES, f"mode={mode!r}")
    x = x if channels_first else shapes.move_axis(builder, x, -1, 1)
    batch, channels, samples = x.type.shape
    signals = builder.reshape(x, (batch * channels, samples, 1))
    step = integer(frame_step or frame_length // 2)
    bases = [np.moveaxis(call.layer.weights[name], -1, 0) for name in call.layer.variables]
    y = _spectrum(call, mode, [windows.conv(builder, signals, basis, None, [step], None, padding) for basis in bases])
    y = builder.reshape(y, (batch, channels, *y.type.shape[1:]))
    if expand_dims:
        return y if channels_first else shapes.move_axis(builder, y, 1, -1)
    frames = y.type.shape[2]
    y = shapes.reshape(builder, shapes.move_axis(builder, y, 1, 2), (batch, frames, -1))
    return shapes.move_axis(builder, y, -1, 1) if channels_first else y


def _spectrum(call: Call, mode: str, parts: list[Value]) -> Value:
    """From the real and imaginary parts, each [signals, frames, frequencies]."""
    if mode in ("real", "imag", "stft"):
        return shapes.concat(call.builder, parts, -1)
    power = call.apply("add", *(call.apply("square", part) for part in parts))
    if mode == "psd":
        sides = np.full(power.type.shape[-1], 2)
        sides[[0, -1]] = 1
        return call.apply("mul", power, sides)
    magnitude = call.apply("sqrt", call.apply("maximum", power, EPSILON))
    return call.apply("log", magnitude) if mode == "log" else magnitude


LAYERS: dict[str, Rule] = {"STFTSpectrogram": _spectrogram}
