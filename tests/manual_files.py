"""Stand-ins for the files that the manual's commands name."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import soundfile

from examples.shapes.drawing import CLASSES, SIZE, draw
from tests import strategies
from tests.frontends.keras.files import dense, keras_bytes, layer, normal, sequential
from tests.fuzz.to_tflite import Translation
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, Quantization, TensorType

SHAPES = Path(__file__).parents[1] / "examples" / "shapes"
DETECTOR = """
<ir_version: 8, opset_import: ["" : 17]>
detector (float[batch, samples] input, int64 sr) => (float[batch, 1] speech) {
    rate = Cast <to = 1> (sr)
    scaled = Div(input, rate)
    speech = ReduceMean <axes = [1]> (scaled)
}
"""
MOTION = """
<ir_version: 8, opset_import: ["" : 17]>
motion (float[1, 3, 16] x) => (float[1, 2] scores) <float[3, 2] w = {1, -1, 1, -1, 1, -1}> {
    means = ReduceMean <axes = [2], keepdims = 0> (x)
    scores = MatMul(means, w)
}
"""


def write_manual_files(folder):
    shutil.copytree(SHAPES, folder / "examples" / "shapes")
    shutil.copy(SHAPES / "shapes.tflite", folder / "model.tflite")
    Translation(_keyword_spotter()).write(folder / "kws.tflite")
    onnx.save(onnx.parser.parse_model(DETECTOR), folder / "vad.onnx")
    (folder / "model.keras").write_bytes(keras_bytes(_classifier()))
    soundfile.write(folder / "clip.wav", np.sin(np.arange(16000) / 5) / 4, 16000)
    onnx.save(onnx.parser.parse_model(MOTION), folder / "motion.onnx")
    (folder / "walk.csv").write_text(_sensor_log())
    for seed, name in enumerate(("train.npz", "test.npz")):
        x, y = draw(64, seed)
        np.savez(folder / name, x=x, y=y)


def _sensor_log():
    rows = ["timestamp_ms,ax,ay,az,activity"]
    for step, noise in enumerate(np.random.default_rng(0).normal(size=(256, 3))):
        activity, level = ("sit", 1) if step < 128 else ("walk", -1)
        rows.append(",".join(map(str, [20 * step, *(level + noise), activity])))
    return "\n".join(rows)


def _keyword_spotter():
    builder, random = Builder(), np.random.default_rng(0)
    x = builder.input("mfcc", TensorType((1, 49, 10, 1), DType.INT8, Quantization.per_tensor(0.58, 83)))
    geometry = {"size": (3, 3), "strides": (2, 2), "dilations": (1, 1), "pads": ((0, 0), (0, 0))}
    x = strategies.add_conv(builder, random, x, channels=8, style="normal", **geometry)
    return builder.finish(strategies.add_dense(builder, random, builder.reshape(x, (1, x.type.size)), channels=12))


def _classifier():
    geometry = {"kernel_size": [3, 3], "strides": [4, 4], "padding": "same"}
    return sequential(
        (SIZE, SIZE, 1),
        layer("Conv2D", normal(3, 3, 1, 8), normal(8), filters=8, activation="relu", **geometry),
        layer("Flatten"),
        dense(normal(288, len(CLASSES)) / 16, normal(len(CLASSES)), activation="softmax"),
    )
