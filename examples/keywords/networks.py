"""The ten published networks."""

from dataclasses import dataclass

import keras

from examples.common.training import batch_normalization

INPUT_SHAPE = (13, 50, 1)
CLASSES = 36
POOLS = 2


@dataclass(frozen=True)
class Architecture:
    filters: tuple[int, ...]
    width: int
    published_size: str = ""

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.filters))}/{self.width}"

    def build(self) -> keras.Model:
        """Batch normalization is folded into the weights, so it adds nothing to the firmware."""
        model = keras.Sequential([keras.Input(INPUT_SHAPE)], name="keywords")
        for index, filters in enumerate(self.filters):
            model.add(keras.layers.Conv2D(filters, 3, padding="same"))
            model.add(batch_normalization())
            model.add(keras.layers.ReLU())
            if index < POOLS:
                model.add(keras.layers.MaxPooling2D())
        model.add(keras.layers.Flatten())
        model.add(keras.layers.Dropout(0.2))
        model.add(keras.layers.Dense(self.width))
        model.add(batch_normalization())
        model.add(keras.layers.ReLU())
        model.add(keras.layers.Dropout(0.3))
        model.add(keras.layers.Dense(CLASSES, activation="softmax"))
        return model


ARCHITECTURES = (
    Architecture((8,), 32, "0.04"),
    Architecture((16, 32), 64),
    Architecture((16,), 64),
    Architecture((16, 32), 128, "0.16"),
    Architecture((16, 32), 128),
    Architecture((32,), 128),
    Architecture((32, 64), 128),
    Architecture((64, 128), 256),
    Architecture((64, 128, 256), 512),
    Architecture((128, 256, 512), 1024, "19.5"),
)
CHOSEN = ARCHITECTURES[3]
