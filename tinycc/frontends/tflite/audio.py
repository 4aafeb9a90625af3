"""AudioSpectrogram and Mfcc, which TensorFlow's speech commands example puts before its networks."""

import math
from collections.abc import Mapping

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import fourier, linear, shapes
from tinycc.frontends.tflite import custom_options
from tinycc.frontends.tflite.layer import Layer, Lowering

LEAST_ENERGY = 1e-12
"""What a mel band is raised to before its logarithm is taken."""
DEFAULTS = {
    "magnitude_squared": 0,
    "lower_frequency_limit": 20,
    "upper_frequency_limit": 4000,
    "filterbank_channel_count": 40,
    "dct_coefficient_count": 13,
}


def _options(layer: Layer, *names: str) -> list[float]:
    """TFLite's own kernels cut each to a whole number."""
    is_flex = layer.operator.kind.startswith("CUSTOM:Flex")
    read = custom_options.flex_attributes if is_flex else custom_options.numbers
    given: Mapping[str, float] = DEFAULTS | read(layer.operator)
    for name in names:
        is_number = isinstance(given.get(name), int | float) and 0 <= given[name] < math.inf
        require(is_number, f"its {name} is missing or out of range")
    return [given[name] if is_flex else int(given[name]) for name in names]


def _spectrogram(layer: Layer) -> Value:
    """[samples, channels] to [channels, frames, bins], under a periodic Hann window that is padded to a power of 2."""
    x, builder = layer.input(), layer.builder
    require(x.type.dtype == DType.FLOAT32 and x.type.rank == 2, f"{x.type} is not float sound of [samples, channels]")
    size, stride, squared = map(int, _options(layer, "window_size", "stride", "magnitude_squared"))
    frames = fourier.framed(builder, shapes.transpose(builder, x, (1, 0)), size, stride)
    rows = builder.elementwise("mul", shapes.reshape(builder, frames, (-1, size)), np.hanning(size + 1)[:-1])
    rows = shapes.pad_or_crop(builder, rows, [(0, 0), (0, (1 << (size - 1).bit_length()) - size)])
    squares = shapes.unstack(builder, builder.elementwise("square", fourier.real_transform(builder, rows)), 0)
    power = shapes.reshape(builder, builder.elementwise("add", *squares), (*frames.type.shape[:2], -1))
    return power if squared else builder.elementwise("sqrt", power)


def _mel_weights(bands: int, bins: int, rate: int, lowest: float, highest: float) -> Array:
    """Triangles of [bands, bins], evenly spaced in mels. As in HTK, the bin nearest to `lowest` is left out."""
    hertz = rate / 2 / (bins - 1)
    corners = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2)
    distances = np.abs(np.log1p(np.arange(bins) * hertz / 700) - corners[1:-1, None]) / (corners[1] - corners[0])
    weights = np.maximum(1 - distances, 0)
    weights[:, : int(1.5 + lowest / hertz)] = 0
    return np.asarray(weights)


def _mfcc(layer: Layer) -> Value:
    """Of a squared spectrogram."""
    x, rate, builder = layer.input(), layer.scalar(1), layer.builder
    fits = x.type.dtype == DType.FLOAT32 and x.type.rank == 3 and x.type.shape[2] > 1
    require(fits, f"{x.type} is not a float spectrogram of [channels, frames, bins]")
    lowest, highest = _options(layer, "lower_frequency_limit", "upper_frequency_limit")
    bands, count = map(int, _options(layer, "filterbank_channel_count", "dct_coefficient_count"))
    require(lowest < highest <= rate / 2, "its frequencies must rise, up to half the sample rate")
    require(0 < count <= bands, f"{bands} bands do not give {count} coefficients")
    verify_type(TensorType((bands, max(count, x.type.shape[2]), 2), DType.FLOAT32))  # As large as the doubles below.
    weights = _mel_weights(bands, x.type.shape[2], rate, lowest, highest)
    energies = linear.dense(builder, builder.elementwise("sqrt", x), weights, clamp=(LEAST_ENERGY, math.inf))
    cosines = np.cos(np.pi / bands * np.outer(np.arange(count), np.arange(bands) + 0.5))
    return linear.dense(builder, builder.elementwise("log", energies), math.sqrt(2 / bands) * cosines)


LOWERINGS: dict[str, Lowering] = {
    "CUSTOM:AudioSpectrogram": _spectrogram,
    "CUSTOM:FlexAudioSpectrogram": _spectrogram,
    "CUSTOM:FlexMfcc": _mfcc,
    "CUSTOM:Mfcc": _mfcc,
}
