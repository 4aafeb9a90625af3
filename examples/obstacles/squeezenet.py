"""SqueezeNet 1.1 for two classes. Its weights serve any size of picture."""

import keras

from examples.common.training import batch_normalization

STAGES = (((16, 64), (16, 64)), ((32, 128), (32, 128)), ((48, 192), (48, 192), (64, 256), (64, 256)))
"""After each pool: the squeezing and the expanding filters of its fire modules."""
QUICK_STAGES = (((8, 16),), ((8, 32),))


def squeezenet(size: int, quick: bool) -> keras.Model:
    """Batch normalization lets it train from nothing. It is folded into the weights, so the firmware has none."""
    picture = keras.Input((size, size, 3))
    x = _convolution(picture, 16 if quick else 64, 3, strides=2, padding="valid")
    for stage in QUICK_STAGES if quick else STAGES:
        x = keras.layers.MaxPooling2D(3, strides=2)(x)
        for squeezing, expanding in stage:
            x = _convolution(x, squeezing, 1)
            x = keras.layers.Concatenate()([_convolution(x, expanding, 1), _convolution(x, expanding, 3)])
    x = keras.layers.Conv2D(2, 1)(keras.layers.Dropout(0.5)(x))
    return keras.Model(picture, keras.layers.Softmax()(keras.layers.GlobalAveragePooling2D()(x)), name="squeezenet")


def _convolution(
    x: keras.KerasTensor, filters: int, size: int, strides: int = 1, padding: str = "same"
) -> keras.KerasTensor:
    x = keras.layers.Conv2D(filters, size, strides, padding, use_bias=False)(x)
    return keras.layers.ReLU()(batch_normalization()(x))
