"""The examples that go from a camera or an accelerometer to an answer."""

from pathlib import Path

import numpy as np
from PIL import Image

import tinycc
from tests.support import flags_for
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Dense, Reduce, Softmax, Window
from tinycc.compiler.types import DType, TensorType

EXAMPLES = Path(__file__).parents[1] / "examples"
FACES = {"name": "faces", "camera": "rgb565:320x240", "boxes": "fomo"}


def constants(*arrays):
    return [Value.constant(np.asarray(x, np.float32)) for x in arrays]


def find_faces(net, photo, tmp_path):
    """Their centres from the firmware, and what its camera code and its network took."""
    photo.save(tmp_path / "photo.png")
    frame = net.sources.options.camera.frame(tmp_path / "photo.png")
    run = tinycc.build(EXAMPLES / "faces" / "main.c", net, flags=flags_for("esp32")).run(frame, profile=True)
    centres = np.frombuffer(run.output, np.int32)[1:].reshape(-1, 2)
    expected = [(40 + 240 * box.x, 240 * box.y) for box in net.boxes(net.run(net.read_frame(frame)))]
    np.testing.assert_allclose(centres, np.reshape(expected, (-1, 2)), atol=0.6)
    return centres.tolist(), run.counts[0].cycles, run.counts[1].cycles


def test_a_red_patch_is_found_where_it_is_in_the_frame(tmp_path):
    builder, weights = Builder(), np.zeros((2, 8, 8, 3))
    weights[1, ..., 0] = 10 / 64
    x = builder.input("x", TensorType((1, 48, 48, 3), DType.FLOAT32))
    cells = builder.apply(Conv(window=Window((8, 8), (8, 8))), x, *constants(weights, [5, 0]))
    net = tinycc.compile(builder.finish(builder.apply(Softmax(), cells)), "esp32-cam", data_scale="1/255", **FACES)
    photo = Image.new("RGB", (320, 240), "blue")
    photo.paste("red", (200, 40, 240, 80))
    assert find_faces(net, photo, tmp_path)[0] == [[220, 60]]


def test_the_camera_takes_under_a_tenth_of_the_face_detectors_time(tmp_path, shared):
    net = tinycc.compile(shared / "models" / "openmv_fomo_face_int8.tflite", "esp32-cam", **FACES)
    people = np.load(shared / "data" / "person_coco_mini.npz")["x"]
    photo = next(x for x in people if net.boxes(net.run(x / 255), threshold=0.8))
    centres, camera, network = find_faces(
        net, Image.fromarray(photo).resize((240, 240)).crop((-40, 0, 280, 240)), tmp_path
    )
    assert centres and camera < network / 10


def test_a_log_is_labelled_hop_by_hop(tmp_path):
    """The model tells a shake along x, a shake along y and rest apart, by how much the readings change."""
    builder, change = Builder(), np.zeros((2, 2, 1, 3))
    change[0, :, 0, 0] = change[1, :, 0, 1] = [1, -1]
    x = builder.reshape(builder.input("x", TensorType((1, 32, 3), DType.FLOAT32)), (1, 32, 1, 3))
    x = builder.elementwise("abs", builder.apply(Conv(window=Window((2, 1))), x, *constants(change, [0, 0])))
    x = builder.reshape(builder.apply(Reduce("mean", (1, 2)), x), (1, 2))
    x = builder.apply(Dense(), x, *constants([[8, 0], [0, 8], [0, 0]], [0, 0, 4]))
    graph = builder.finish(builder.apply(Softmax(), x))

    gestures = ["rest", "nod", "rest", "across", "rest", "nod", "across"] * 3
    labels, readings = np.repeat(gestures, 96), np.random.default_rng(0).normal((0, 0, 1), 0.02, (96 * 21, 3))
    for axis, name in enumerate(["across", "nod"]):
        readings[labels == name, axis] += np.resize([1, -1], np.sum(labels == name))
    rows = [
        f"{0.02 * step:.2f},{','.join(map(str, x))},{name}"
        for step, (x, name) in enumerate(zip(readings, labels, strict=True))
    ]
    (tmp_path / "log.csv").write_text("\n".join(["time,ax,ay,az,label", *rows]))

    net = tinycc.compile(graph, "cortex-m4", name="gestures", hop=4, quantize="int8", data=tmp_path / "log.csv")
    assert net.report["hop"]["keeps_rows"] and net.report["evaluation"]["compiled"]["accuracy"] == 1
    firmware = tinycc.build(EXAMPLES / "gestures" / "main.c", net, flags=flags_for("cortex-m4"))
    assert firmware.run(readings.astype(np.float32).tobytes()).output.decode().split() == gestures
