"""TensorFlow's detection post-processing, against the runtimes' own."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.frontends.tflite.layers import RandomModel
from tests.support import assert_matches
from tinycc.compiler.interpreter import Interpreter
from tinycc.data.samples import random_samples
from tinycc.errors import ModelError

BOXES, CLASSES, DETECTIONS = 60, 3, 12
OPTIONS = {
    "max_detections": DETECTIONS,
    "max_classes_per_detection": 1,
    "num_classes": CLASSES,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
    "_output_quantized": True,
}


def detector(dtype="float32", background=1, shaped=True, **options):
    model = RandomModel(dtype)
    anchors = model.rng.uniform(0.2, 0.8, (BOXES, 4)).astype(np.float32)
    anchors = model.constant(np.uint8(anchors * 256), (2**-8, 0)) if dtype == "uint8" else anchors
    scores = model.input((1, BOXES, background + CLASSES), dtype, (2**-8, 0) if dtype == "uint8" else None)
    shapes = (1, DETECTIONS, 4), (1, DETECTIONS), (1, DETECTIONS), (1,)
    results = [model.tensor(shape if shaped else ()) for shape in shapes]
    packed = np.frombuffer(flexbuffers.Dumps(OPTIONS | options), np.uint8)
    operands = model.x(1, BOXES, 4), scores, anchors
    model.op("CUSTOM:TFLite_Detection_PostProcess", *operands, results=results, custom_options=packed)
    return model


@pytest.mark.parametrize(
    "options", [{}, {"use_regular_nms": True}, {"use_regular_nms": True, "detections_per_class": 2}]
)
@pytest.mark.parametrize("background", [0, 1])
def test_detections_are_those_of_tflm(options, background, agrees):
    graph = agrees(detector(background=background, **options), samples=4)
    counts = [Interpreter(graph).run(sample)[3].item() for sample in random_samples(graph.inputs, 4)]
    assert max(counts) > 5 and min(counts) == 0


def test_quantized_detections_with_no_shapes_are_those_of_litert(agrees):
    agrees(detector("uint8", shaped=False), "LiteRT")


@pytest.mark.parametrize("regular", [False, True])
def test_detections_compile(regular, load):
    assert_matches(load(detector(use_regular_nms=regular)))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"soft_nms": 1}, "options are not"), ({"max_classes_per_detection": 2}, "one class"), ({"num_classes": 9}, "9")],
)
def test_other_post_processing_is_refused(options, reason, load):
    with pytest.raises(ModelError, match=reason):
        load(detector(**options))
