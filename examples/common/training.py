"""Training with Keras, and scoring."""

import math
import sys
from collections.abc import Callable

import keras
import numpy as np
from numpy.typing import ArrayLike

from examples.common.command import Options

BATCH = 64
CLASSIFYING = "sparse_categorical_crossentropy"


def trained(
    options: Options, model: keras.Model, x: np.ndarray, y: np.ndarray, loss: str, epochs: int, rate: float = 3e-3
) -> keras.Model:
    """The weights are kept in the output folder, where `--reuse` finds them."""
    path = options.output / f"{model.name}.keras"
    if options.reuse and path.exists():
        return keras.saving.load_model(path, compile=False)
    print(f"Training {model.name}: {model.count_params():,} parameters", file=sys.stderr)
    steps = epochs * math.ceil(len(x) / BATCH)
    schedule = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=rate, warmup_steps=steps // 10 + 1)
    model.compile(keras.optimizers.Adam(schedule), loss)
    model.fit(x, y, batch_size=BATCH, epochs=epochs, verbose=0)
    model.save(path)
    return model


def batch_normalization() -> keras.Layer:
    """Keras's default averages over more steps than these short trainings have."""
    return keras.layers.BatchNormalization(momentum=0.9)


def with_live_channels(model: keras.Model, x: np.ndarray) -> keras.Model:
    """Fits an untrained network's batch normalization to `x`. Its signal would fade, and tinycc drop dead channels."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(x, training=True)
    return model


def predict(model: Callable[[np.ndarray], ArrayLike], x: np.ndarray) -> np.ndarray:
    return np.concatenate([np.asarray(model(x[start : start + BATCH])) for start in range(0, len(x), BATCH)])


def percent(hits: np.ndarray) -> float:
    return 100 * float(hits.mean()) if hits.size else 0.0
