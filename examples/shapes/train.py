"""Trains shapes.tflite on synthetic pictures. Needs the `tensorflow` extra."""

from pathlib import Path

import keras
import tensorflow as tf
from drawing import CLASSES, SIZE, draw

keras.utils.set_random_seed(0)
images, labels = draw(4000, seed=0)
model = keras.Sequential(
    [
        keras.Input((SIZE, SIZE, 1), name="image"),
        keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
        keras.layers.SeparableConv2D(16, 3, padding="same", activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(len(CLASSES), activation="softmax"),
    ],
    name="shapes",
)
model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(images, labels, epochs=12, verbose=2)

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([image[None]] for image in images[:200])
converter.inference_input_type = converter.inference_output_type = tf.int8
Path(__file__).with_name("shapes.tflite").write_bytes(converter.convert())
