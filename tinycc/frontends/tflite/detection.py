"""The post-processing of SSD and EfficientDet models: it decodes boxes, and keeps the best of those that overlap."""

import struct
from dataclasses import dataclass

import numpy as np
from flatbuffers import flexbuffers

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather, Scan
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.errors import ModelError
from tinycc.frontends.lowering import ordering, reductions, shapes
from tinycc.frontends.tflite.layer import CONVERT, Layer, Lowering

KIND = "CUSTOM:TFLite_Detection_PostProcess"
MOST_OPTIONS = 64


@dataclass(frozen=True)
class _Options:
    """Under the names in the file. Regular suppression is class by class; the fast one sees each box's best class."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False

    @classmethod
    def parse(cls, content: bytes) -> "_Options":
        """Names that start with an underscore are the converter's notes to itself."""
        try:
            entries = flexbuffers.GetRoot(content).AsMap
            require(len(entries) <= MOST_OPTIONS, "it has too many options")
            names = [name for key in entries.Keys if not (name := key.AsKey).startswith("_")]
            return cls(**{name: cls.__annotations__[name](entries[name].AsFloat) for name in names})
        except (struct.error, LookupError, OverflowError, TypeError, ValueError):
            raise ModelError("its options are not those of TensorFlow's detection post-processing") from None


def _as_float(builder: Builder, x: Value) -> Value:
    return x if x.type.dtype == DType.FLOAT32 else builder.apply(CONVERT, x, dtype=DType.FLOAT32)


def _corners(builder: Builder, offsets: Value, anchors: Value, options: _Options) -> Value:
    """[4, boxes] of top, left, bottom and right, from [boxes, 4] of the centres' y and x, the height and the width."""
    emit, scales = builder.elementwise, np.array([options.y_scale, options.x_scale, options.h_scale, options.w_scale])
    shift, growth = shapes.split(builder, shapes.transpose(builder, emit("div", offsets, scales), (1, 0)), 0, 2)
    centre, size = shapes.split(builder, shapes.transpose(builder, anchors, (1, 0)), 0, 2)
    centre = emit("add", emit("mul", shift, size), centre)
    half = emit("mul", emit("exp", growth), emit("mul", size, 0.5))
    return shapes.concat(builder, [emit("sub", centre, half), emit("add", centre, half)], 0)


def _overlaps(builder: Builder, corners: Value, box: Value) -> Value:
    """The intersection over the union of one box with each."""
    emit = builder.elementwise

    def area(near: Value, far: Value) -> Value:
        return reductions.reduce(builder, emit("maximum", emit("sub", far, near), 0.0), "prod", [0])

    near, far = shapes.split(builder, corners, 0, 2)
    box_near, box_far = shapes.split(builder, builder.apply(Gather(1), corners, box), 0, 2)
    shared = area(emit("maximum", near, box_near), emit("minimum", far, box_far))
    return emit("div", shared, emit("sub", emit("add", area(box_near, box_far), area(near, far)), shared))


def _suppress(builder: Builder, scores: Value, corners: Value, options: _Options) -> tuple[Value, Value]:
    """The best scores of [groups, boxes] and their flat positions. A box suppresses only those of its own group."""
    (groups, boxes), body = scores.type.shape, ordering.loop_body(builder)
    emit, none_taken = body.elementwise, Value.constant(np.zeros((groups, 1), np.int32))
    left, taken = body.input("scores", scores.type), body.input("taken", none_taken.type)
    all_corners = body.input("corners", corners.type)

    flat = shapes.reshape(body, left, (-1,))
    best = reductions.arg_reduce(body, flat, "max", 0, keep_axis=True)
    box, in_group = emit("floor_mod", best, boxes), emit("equal", emit("floor_div", best, boxes), np.c_[:groups])
    too_close = emit("greater", _overlaps(body, all_corners, box), options.nms_iou_threshold)
    dropped = emit("logical_and", in_group, emit("logical_or", too_close, emit("equal", box, np.arange(boxes))))
    taken = emit("add", taken, body.apply(CONVERT, in_group, dtype=DType.INT32))
    if options.use_regular_nms:
        dropped = emit("logical_or", dropped, emit("greater_equal", taken, min(options.detections_per_class, boxes)))
    results = emit("select", dropped, -np.inf, left), taken, body.apply(Gather(0), flat, best), best

    scan = Scan(body.finish(*results), options.max_detections, carried=2, sequences=0)
    *_, best_scores, positions = builder.apply_all(scan, scores, none_taken, corners)
    return shapes.reshape(builder, best_scores, (1, -1)), shapes.reshape(builder, positions, (1, -1))


def _operands(layer: Layer, options: _Options) -> tuple[Value, Value]:
    """The scores of [boxes, classes], less any background class, and the boxes' corners."""
    builder, (offsets, scores, anchors) = layer.builder, map(layer.input, range(3))
    fits = offsets.type.rank == scores.type.rank == 3 and anchors.type.shape == (offsets.type.shape[1], 4)
    fits = fits and offsets.type.shape[:2] == scores.type.shape[:2] and offsets.type.shape[0] == 1
    require(fits and offsets.type.shape[2] >= 4, f"{offsets.type}, {scores.type} and {anchors.type} do not match")
    background = scores.type.shape[2] - options.num_classes
    require(options.num_classes > 0 and background in (0, 1), f"{scores.type} is not of {options.num_classes} classes")
    offsets = _as_float(builder, shapes.index(builder, offsets, [0, ..., slice(4)]))
    corners = _corners(builder, offsets, _as_float(builder, anchors), options)
    return shapes.index(builder, scores, [0, ..., slice(background, None)]), corners


def _detections(layer: Layer) -> list[Value]:
    """Boxes, classes, scores and their number. The entries past that number are zero."""
    options, builder = _Options.parse(layer.operator.custom_options.tobytes()), layer.builder
    require(options.max_classes_per_detection == 1, "export it with one class per detection")
    require(options.detections_per_class > 0 and 0 < options.nms_iou_threshold <= 1, "its limits are out of range")
    limits.check_limit("the number of detections", options.max_detections, limits.OPERATORS)
    emit, (by_class, corners) = builder.elementwise, _operands(layer, options)
    count = by_class.type.shape[0]

    groups = by_class if options.use_regular_nms else reductions.reduce(builder, by_class, "max", [1], keep_axes=True)
    groups = _as_float(builder, shapes.transpose(builder, groups, (1, 0)))
    scores, positions = _suppress(builder, groups, corners, options)
    chosen = emit("floor_mod", positions, count)
    if options.use_regular_nms:
        classes = emit("floor_div", positions, count)
    else:
        classes = reductions.arg_reduce(builder, builder.apply(Gather(0), by_class, chosen), "max", 2)
    boxes = shapes.move_axis(builder, builder.apply(Gather(1), corners, chosen), 0, 2)

    found = emit("greater_equal", scores, max(options.nms_score_threshold, ordering.LOWEST_FLOAT))
    return [
        emit("select", shapes.expand_dims(builder, found, 2), boxes, 0.0),
        emit("select", found, _as_float(builder, classes), 0.0),
        emit("select", found, scores, 0.0),
        reductions.reduce(builder, _as_float(builder, found), "sum", [1]),
    ]


LOWERINGS: dict[str, Lowering] = {KIND: _detections}
