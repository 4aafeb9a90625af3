"""Sounds, and models that show what they are given."""

import numpy as np

import tinycc
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType


def speech_like(samples):
    random, time = np.random.default_rng(0), np.linspace(0, 1, samples)
    return 0.4 * np.sin(2000 * time**2) * np.sin(3 * time) + random.normal(0, 0.01, (2, samples))


def of_every_loudness():
    """Silence, a whisper, a chirp, and noise that is clipped at both ends."""
    random = np.random.default_rng(0)
    chirp = speech_like(16000)[0] * 32768
    parts = np.zeros(1000), random.integers(-3, 4, 4000), chirp / 50, chirp, random.normal(0, 30000, 16000), chirp / 9
    return np.concatenate(parts).clip(-32768, 32767).astype(np.int16)


def identity(shape, quant=None):
    builder = Builder()
    return builder.finish(builder.input("x", TensorType(shape, DType.INT8 if quant else DType.FLOAT32, quant)))


def passing_through(spec, target="host", quant=None, **options):
    return tinycc.compile(identity((1, *spec.shape), quant), target, audio=spec, **options)
