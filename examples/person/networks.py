"""The seven published MobileNets, and a small network to train when no trained one is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import keras
from keras.applications import MobileNet, MobileNetV2, MobileNetV3Small

from examples.common.training import batch_normalization


@dataclass(frozen=True)
class Architecture:
    name: str
    make: Callable[..., keras.Model]
    size: int
    published: str = ""

    def build(self) -> keras.Model:
        return self.make(input_shape=(self.size, self.size, 1), weights=None, classes=2)


ARCHITECTURES = (
    Architecture("V1-0.25", partial(MobileNet, alpha=0.25), 96, "200; 155 on an OpenMV Cam"),
    Architecture("V1-0.25", partial(MobileNet, alpha=0.25), 128),
    Architecture("V1-0.25", partial(MobileNet, alpha=0.25), 224),
    Architecture("V2-0.1", partial(MobileNetV2, alpha=0.1), 96, "220"),
    Architecture("V2-0.15", partial(MobileNetV2, alpha=0.15), 96),
    Architecture("V2-0.35", partial(MobileNetV2, alpha=0.35), 96),
    Architecture("V3-small", partial(MobileNetV3Small, include_preprocessing=False), 96),
)


def small_detector(size: int) -> keras.Model:
    model = keras.Sequential([keras.Input((size, size, 3))], name="small-detector")
    for filters in (8, 16, 32):
        model.add(keras.layers.Conv2D(filters, 3, strides=2, padding="same"))
        model.add(batch_normalization())
        model.add(keras.layers.ReLU())
    model.add(keras.layers.GlobalAveragePooling2D())
    model.add(keras.layers.Dense(2, activation="softmax"))
    return model
