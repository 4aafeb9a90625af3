import json
import math

import numpy as np
import pytest
from PIL import Image

import tinycc
from tests.support import flags_for
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.graph import Value
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.errors import TinyccError
from tinycc.vision.heads import mobilenet_anchors
from tinycc.vision.pictures import PictureShape

MAIN = """
#include "board.h"
#include "find_boxes.h"
static find_arena_t arena;
int main(void) {
    find_box_t boxes[100];
    find_init(&arena);
    find_run(&arena);
    board_write(boxes, (size_t)find_boxes(&arena, 0.5f, boxes, 100) * sizeof *boxes);
    return 0;
}
"""
RECORD = np.dtype([("numbers", "<f4", 5), ("label", "<i4")])


def giving(*outputs, quant=None):
    """A model of a picture 32 high and 64 wide whose outputs are these."""
    builder = Builder()
    builder.input("x", TensorType((1, 32, 64, 3), DType.FLOAT32))
    types = [TensorType(x.shape, DType.INT8 if quant else DType.FLOAT32, quant) for x in outputs]
    return builder.finish(*(Value(f"y{i}", type, quantize(outputs[i], type)) for i, type in enumerate(types)))


def logit(p):
    return math.log(p / (1 - p))


def fomo():
    cells = np.zeros((1, 4, 8, 3))
    cells[0, 1, 2, 2], cells[0, 2, 3, 2], cells[0, 1, 4, 2], cells[0, 2, 2, 1] = 0.875, 0.75, 0.625, 0.5625
    boxes = [(2.5 / 8, 1.5 / 4, 0.25, 0.5, 0.875, 2), (4.5 / 8, 1.5 / 4, 0.25, 0.5, 0.625, 2)]
    return (
        giving(cells, quant=Quantization((1 / 256,), (-128,))),
        {},
        [*boxes, (2.5 / 8, 2.5 / 4, 0.25, 0.5, 0.5625, 1)],
    )


def yolov8():
    table = np.zeros((1, 6, 20))
    table[0, :, :3] = np.transpose([[16, 8, 32, 8, 0.1, 0.7], [17, 8, 32, 8, 0, 0.9], [16, 8, 32, 8, 0.6, 0.1]])
    return giving(table), {}, [(17 / 64, 0.25, 0.5, 0.25, 0.9, 1), (0.25, 0.25, 0.5, 0.25, 0.6, 0)]


def yolov5():
    table = np.zeros((1, 20, 7))
    table[0, 5], table[0, 6] = [0.5, 0.4, 0.2, 0.1, 0.9, 0.2, 0.8], [0.1, 0.1, 0.1, 0.1, 0.4, 1, 0]
    return giving(table), {}, [(0.5, 0.4, 0.2, 0.1, 0.72, 1)]


def yolov3():
    coarse, fine = np.full((1, 1, 2, 12), -9.0), np.full((1, 2, 4, 12), -9.0)
    coarse[0, 0, 1, 6:] = [0, 0, math.log(2), 0, logit(0.9), logit(0.9)]
    fine[0, 1, 0, :6] = [logit(0.25), 0, 0, 0, logit(0.8), logit(0.8)]
    anchors = {"anchors": "4,8, 6,6, 10,10, 16,8"}
    return giving(coarse, fine), anchors, [(0.75, 0.5, 0.5, 0.25, 0.81, 0), (1 / 16, 0.75, 1 / 16, 0.25, 0.64, 0)]


def ssd():
    offsets, scores, anchors = np.zeros((1, 9, 4)), np.full((1, 9, 3), -5.0), np.full((9, 4), 0.5)
    offsets[0, 4], scores[0, :, 0], scores[0, 4, 2], anchors[4] = (
        [1, -2, 0, 5 * math.log(2)],
        5,
        logit(0.7),
        [0.3, 0.6, 0.2, 0.1],
    )
    return giving(scores, offsets), {"anchors": anchors}, [(0.58, 0.32, 0.2, 0.2, 0.7, 2)]


def ssd_after_post_processing():
    corners, labels, scores = np.zeros((1, 5, 4)), np.array([[7.0, 0, 0, 0, 0]]), np.array([[0.8, 0.2, 0, 0, 0]])
    corners[0, :2] = [0.1, 0.2, 0.5, 0.4]
    return giving(corners, labels, scores, np.array([2.0])), {}, [(0.3, 0.3, 0.2, 0.4, 0.8, 7)]


def in_c(tmp_path, net):
    (tmp_path / "main.c").write_text(MAIN)
    output = tinycc.build(tmp_path / "main.c", net, flags=flags_for(net.target.name)).run().output
    return [(*numbers, label) for numbers, label in np.frombuffer(output, RECORD)]


def in_python(net):
    return net.boxes(net.run(np.zeros((32, 64, 3))))


@pytest.mark.parametrize("case", [fomo, yolov8, yolov5, yolov3, ssd, ssd_after_post_processing])
def test_c_and_python_find_the_planted_boxes(tmp_path, case):
    graph, options, expected = case()
    net = tinycc.compile(graph, name="find", boxes=case.__name__[:4].strip("_"), **options)
    for found in (in_python(net), in_c(tmp_path, net)):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_crowd_is_suppressed_alike_on_a_chip(tmp_path):
    table = np.random.default_rng(0).uniform(0.2, 0.8, (1, 7, 300))
    net = tinycc.compile(giving(table), "esp32", name="find", boxes="yolov8")
    assert 20 < len(in_python(net)) < 100
    np.testing.assert_allclose(in_c(tmp_path, net), in_python(net), atol=1e-6)


def test_the_mobilenet_anchors_are_as_many_as_its_boxes():
    assert [len(mobilenet_anchors(PictureShape(side, side, 3, False))) for side in (300, 320)] == [1917, 2034]


def test_evaluate_scores_boxes_and_run_draws_them(command, tmp_path):
    tinycc.compile(yolov8()[0]).save_ir(tmp_path / "find.tir")
    for folder in ("set/images", "set/labels"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("both", "other", "empty"):
        Image.new("RGB", (128, 64)).save(tmp_path / f"set/images/{name}.png")
    (tmp_path / "set/labels/both.txt").write_text("1 0.27 0.25 0.5 0.25\r\n\r\n0 0.25 0.25 0.5 0.25\r\n")
    (tmp_path / "set/labels/other.txt").write_text("1 0.8 0.8 0.1 0.1\n")
    (tmp_path / "names.txt").write_text("\ufeffcat\r\ndog\r\n\r\n")
    options = "find.tir", "--boxes", "yolo", "--data-scale", "1/255", "--labels", "names.txt"
    scores = json.loads(command("evaluate", *options, "--data", "set", "--json"))["compiled"]
    assert scores == pytest.approx({"precision": 2 / 6, "recall": 2 / 3})
    assert "dog" in command("run", *options, "-i", "set/images/both.png", "--draw", "boxes.png", "--threshold", "0.8")
    rows, columns = np.nonzero(np.asarray(Image.open(tmp_path / "boxes.png")).any(axis=2))
    assert (rows.min(), columns.min(), columns.max()) == (8, 2, 66)


@pytest.mark.parametrize(
    ("case", "options", "cause"),
    [
        (fomo, {"boxes": "rcnn"}, "takes yolo, fomo"),
        (yolov8, {"boxes": "fomo"}, "are not those of fomo"),
        (yolov3, {"boxes": "yolo"}, "give --anchors"),
        (ssd, {"boxes": "ssd", "anchors": "ssd-mobilenet"}, "for the 9 boxes"),
        (yolov8, {"boxes": "yolo", "anchors": [1, 2]}, "need no anchors"),
        (yolov8, {"boxes": "yolo", "labels": ["cat"]}, "names 1 classes, and the model has 2"),
    ],
)
def test_mistakes_are_named(case, options, cause):
    with pytest.raises(TinyccError, match=cause):
        tinycc.compile(case()[0], **options)
