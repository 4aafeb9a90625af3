"""Random Keras networks, through the TFLite converter."""

import random

import keras
import numpy as np
import tensorflow as tf
from keras import layers as nn

from tests.exporters.records import CALIBRATION_SAMPLES, SAMPLES, inputs, write_records

SCHEMES = ("float", "int8", "int16x8", "dynamic range")
ACTIVATIONS = (None, "relu", "relu", "relu6", "tanh", "sigmoid", "swish", "hard_swish", "leaky_relu", "gelu", "elu")


def _window_layers(draw, rank, depth):
    kind = lambda name: getattr(nn, f"{name}{rank}D")  # noqa: E731
    size, width, activation = draw.choice([1, 2, 3, 3, 5]), draw.choice([3, 8, 12, 16]), draw.choice(ACTIVATIONS)
    spacing = draw.choice([{}, {}, {"strides": 2}, {"dilation_rate": 2}])
    usual = {"padding": draw.choice(["same", "valid"]), "activation": activation, "use_bias": draw.random() < 0.8}
    pool = draw.choice([2, 3]), draw.choice([1, 2]), usual["padding"]
    return [
        *[lambda: kind("Conv")(width, size, **spacing, **usual)] * 3,
        lambda: kind("Conv")(depth, size, groups=2, **usual),
        lambda: kind("DepthwiseConv")(size, depth_multiplier=draw.choice([1, 1, 2]), **spacing, **usual),
        lambda: kind("SeparableConv")(width, size, **spacing, **usual),
        lambda: getattr(nn, f"Conv{rank}DTranspose")(width, size, strides=2, **usual),
        lambda: kind("MaxPooling")(*pool),
        lambda: kind("AveragePooling")(*pool),
        lambda: kind("ZeroPadding")(1),
        lambda: kind("Cropping")(1),
        lambda: kind("UpSampling")(2, **({"interpolation": draw.choice(["nearest", "bilinear"])} if rank == 2 else {})),
        lambda: lambda x: x * nn.Dense(depth, "sigmoid")(kind("GlobalAveragePooling")(keepdims=True)(x)),
    ]


def _layer(draw, x):
    rank, depth = len(x.shape) - 2, x.shape[-1]
    merge = draw.choice([nn.Add, nn.Add, nn.Subtract, nn.Multiply, nn.Maximum, nn.Average, nn.Concatenate])
    makers = [
        *_window_layers(draw, rank, depth),
        *[lambda: lambda x: merge()([x, nn.Dense(depth, draw.choice(ACTIVATIONS))(x)])] * 2,
        *(nn.BatchNormalization, nn.LayerNormalization, lambda: nn.PReLU(shared_axes=[1]), lambda: nn.ReLU(3.0)),
        lambda: nn.Rescaling(0.5, -1),
        lambda: nn.Permute((2, 1, 3)[: rank + 1]),
    ]
    if rank == 1:
        recurrent = draw.choice([nn.LSTM, nn.GRU, nn.SimpleRNN])(6, return_sequences=True, unroll=x.shape[1] < 7)
        makers += [lambda: recurrent, lambda: nn.Bidirectional(recurrent), lambda: nn.Conv1D(8, 3, padding="causal")]
        makers += [lambda: lambda x: nn.MultiHeadAttention(2, 4)(x, x)] * 2
    return draw.choice(makers)()


def network(draw):
    shape = (*(draw.randint(5, 16) for _ in range(draw.choice([1, 2, 2]))), draw.choice([1, 3, 4, 8]))
    x = port = keras.Input(shape, batch_size=draw.choice([1, 1, None]))
    for _ in range(draw.randint(2, 7)):
        try:
            y = _layer(draw, x)(x)
        except ValueError:  # It does not suit this shape.
            continue
        x = y if 0 < np.prod(y.shape[1:]) < 8000 and min(y.shape[1:]) > 0 else x
    rank = len(x.shape) - 2
    head = draw.choice(["Flatten", f"GlobalAveragePooling{rank}D", f"GlobalMaxPooling{rank}D"])
    model = keras.Model(port, nn.Dense(draw.randint(2, 40), draw.choice([None, "softmax"]))(getattr(nn, head)()(x)))
    for weight in model.weights:
        if "kernel" not in weight.name:
            weight.assign(weight + np.random.uniform(-0.4, 0.4, weight.shape))
    return model


def export(exporter, seed, stem):
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    draw, scheme = random.Random(seed), SCHEMES[seed % len(SCHEMES)]
    model = network(draw)
    converter, shape = tf.lite.TFLiteConverter.from_keras_model(model), model.input_shape[1:]
    if scheme != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if scheme in ("int8", "int16x8"):
        converter.representative_dataset = lambda: ([x] for x in inputs(seed, shape, CALIBRATION_SAMPLES))
        ports = draw.choice([tf.float32, tf.int16] if scheme == "int16x8" else [tf.float32, tf.int8, tf.uint8])
        converter.inference_input_type = converter.inference_output_type = ports
    if scheme == "int16x8":
        integers = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [integers, tf.lite.OpsSet.TFLITE_BUILTINS]
    (file := stem.with_suffix(".tflite")).write_bytes(converter.convert())
    x = inputs(seed, shape, SAMPLES)
    return {"model": file.name, "scheme": scheme, "x": x, "y": np.stack([model(each) for each in x])}


if __name__ == "__main__":
    write_records(export)
