"""Fourier transforms, and the frames that they are taken of."""

import math
from collections.abc import Callable

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import linear, shapes


def _turns(rows: int, columns: int, period: int) -> Array:
    return np.asarray(np.exp(-2j * np.pi * np.outer(np.arange(rows), np.arange(columns)) / period))


def real_transform(builder: Builder, frames: Value) -> Value:
    """[frames, length] to the real and the imaginary parts, [2, frames, bins].

    One step of Cooley and Tukey's method: two short transforms, each a dense layer, with a rotation between them.
    """
    count, length = frames.type.shape
    short = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    long, kept = length // short, short // 2 + 1
    verify_type(TensorType((long, long, 4), DType.FLOAT32))  # As large as the complex doubles below.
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


def _inverse_real_transform(builder: Builder, real: Value, imaginary: Value, length: int) -> Value:
    """The parts of [frames, bins] to [frames, length].

    Hartley's transform is the real part of Fourier's less the imaginary one, and is its own inverse but for a factor.
    """

    def hartley(real: Value, imaginary: Value) -> Value:
        lower, upper = (builder.elementwise(function, real, imaginary) for function in ("sub", "add"))
        return shapes.concat(builder, [lower, shapes.index_axis(builder, upper, 1, slice((length - 1) // 2, 0, -1))], 1)

    has_imaginary_part = 2 * np.arange(length // 2 + 1) % length != 0
    spectrum = hartley(real, builder.elementwise("mul", imaginary, has_imaginary_part))
    return builder.elementwise(
        "mul", hartley(*shapes.unstack(builder, real_transform(builder, spectrum), 0)), 1 / length
    )


def transform(builder: Builder, signals: Value, length: int, inverse: bool, one_sided: bool) -> Value:
    """Of [*batch, samples, parts]. Only the usual kinds, between a real signal and half a spectrum, are fast."""
    *batch, samples, parts = signals.type.shape
    require(length > 0 and parts in (1, 2), f"it cannot transform {signals.type} over {length} points")
    rows = shapes.reshape(builder, signals, (-1, samples * parts))
    if one_sided and not inverse:
        require(parts == 1, "a one-sided spectrum needs a real signal")
        spectra = real_transform(builder, shapes.pad_or_crop(builder, rows, [(0, 0), (0, length - samples)]))
        return shapes.reshape(builder, shapes.move_axis(builder, spectra, 0, -1), (*batch, -1, 2))
    if one_sided:
        half = shapes.reshape(builder, signals, (-1, samples, parts))
        half = shapes.pad_or_crop(builder, half, [(0, 0), (0, length // 2 + 1 - samples), (0, 2 - parts)])
        real, imaginary = shapes.unstack(builder, half, 2)
        return builder.reshape(_inverse_real_transform(builder, real, imaginary, length), (*batch, length, 1))
    basis = _basis(np.fft.ifft if inverse else np.fft.fft, length, samples, parts)
    return builder.reshape(linear.dense(builder, rows, basis.reshape(-1, samples * parts)), (*batch, *basis.shape[:2]))


def _basis(function: Callable[[Array, int], Array], length: int, samples: int, parts: int) -> Array:
    """The transform's answer to each impulse, as weights of [results, their parts, samples, their parts]."""
    verify_type(TensorType((max(length, samples), 2, samples, 2), DType.FLOAT32))
    impulses = np.eye(samples, dtype=np.float32)
    answers = np.stack([function(impulses * unit, length).T for unit in (1, 1j)[:parts]], axis=-1)
    return np.stack([answers.real, answers.imag], axis=1)


def framed(builder: Builder, x: Value, length: int, step: int) -> Value:
    """[batch, samples] as [batch, frames, length], from slices of the signal cut into blocks of one step."""
    batch, samples = x.type.shape
    require(0 < length <= samples and step > 0, f"{x.type} has no frames of {length} samples, {step} apart")
    count, spanned = (samples - length) // step + 1, math.ceil(length / step)
    whole = shapes.pad_or_crop(builder, x, [(0, 0), (0, (count + spanned - 1) * step - samples)])
    blocks = shapes.reshape(builder, whole, (batch, -1, step))
    shifted = [shapes.index_axis(builder, blocks, 1, slice(first, first + count)) for first in range(spanned)]
    return shapes.index_axis(builder, shapes.concat(builder, shifted, 2), 2, slice(length))
