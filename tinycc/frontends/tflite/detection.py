"""Non-maximum suppression, which keeps the best of boxes that overlap, and SSD's post-processing around it."""

from dataclasses import dataclass

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather, Scan
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.errors import ModelError
from tinycc.frontends.lowering import ordering, reductions, shapes
from tinycc.frontends.tflite import custom_options
from tinycc.frontends.tflite.layer import CONVERT, Layer, Lowering
from tinycc.frontends.tflite.model_file import FileOperator

KIND = "CUSTOM:TFLite_Detection_PostProcess"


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
    def parse(cls, operator: FileOperator) -> "_Options":
        numbers = custom_options.numbers(operator)
        try:
            return cls(**{name: cls.__annotations__[name](number) for name, number in numbers.items()})
        except (LookupError, OverflowError, TypeError, ValueError):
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


def _suppress(
    builder: Builder, scores: Value, corners: Value, count: int, overlap: float, per_group: int | None = None
) -> tuple[Value, Value]:
    """The `count` best scores of [groups, boxes], and their flat positions.

    A box suppresses those of its own group that it overlaps by more than `overlap`.
    """
    limits.check_limit("the number of detections", count, limits.OPERATORS)
    (groups, boxes), body = scores.type.shape, ordering.loop_body(builder)
    emit, none_taken = body.elementwise, Value.constant(np.zeros((groups, 1), np.int32))
    left, taken = body.input("scores", scores.type), body.input("taken", none_taken.type)
    all_corners = body.input("corners", corners.type)

    flat = shapes.reshape(body, left, (-1,))
    best = reductions.arg_reduce(body, flat, "max", 0, keep_axis=True)
    box, in_group = emit("floor_mod", best, boxes), emit("equal", emit("floor_div", best, boxes), np.c_[:groups])
    too_close = emit("greater", _overlaps(body, all_corners, box), overlap)
    dropped = emit("logical_and", in_group, emit("logical_or", too_close, emit("equal", box, np.arange(boxes))))
    taken = emit("add", taken, body.apply(CONVERT, in_group, dtype=DType.INT32))
    if per_group:
        dropped = emit("logical_or", dropped, emit("greater_equal", taken, min(per_group, boxes)))
    results = emit("select", dropped, -np.inf, left), taken, body.apply(Gather(0), flat, best), best

    scan = Scan(body.finish(*results), count, carried=2, sequences=0)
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
    options, builder = _Options.parse(layer.operator), layer.builder
    require(options.max_classes_per_detection == 1, "export it with one class per detection")
    require(options.detections_per_class > 0 and 0 < options.nms_iou_threshold <= 1, "its limits are out of range")
    emit, (by_class, corners) = builder.elementwise, _operands(layer, options)
    count = by_class.type.shape[0]

    groups = by_class if options.use_regular_nms else reductions.reduce(builder, by_class, "max", [1], keep_axes=True)
    groups = _as_float(builder, shapes.transpose(builder, groups, (1, 0)))
    per_class = options.detections_per_class if options.use_regular_nms else None
    scores, positions = _suppress(
        builder, groups, corners, options.max_detections, options.nms_iou_threshold, per_class
    )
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


def _threshold(layer: Layer, index: int) -> np.float32:
    value = layer.constant(index)
    require(value.type.size == 1 and value.type.dtype.is_float, f"{value.name!r} must be one float")
    return np.float32(value.array.item())


def _padded_suppression(layer: Layer) -> list[Value]:
    """The positions of the boxes that are kept, their scores, and their number. The entries past it are zero."""
    builder, emit, boxes, scores = layer.builder, layer.builder.elementwise, layer.input(0), layer.input(1)
    fits = scores.type.rank == 1 and boxes.type.shape == (scores.type.size, 4) and scores.type.size
    require(
        fits and boxes.type.dtype == scores.type.dtype == DType.FLOAT32,
        f"it cannot take {boxes.type} and {scores.type}",
    )
    require(not layer.has(5) or _threshold(layer, 5) == 0, "export it with a soft_nms_sigma of 0")
    # A box is any two opposite corners, and an overlap that equals the threshold suppresses too.
    ends = shapes.split(builder, shapes.transpose(builder, boxes, (1, 0)), 0, 2)
    corners = shapes.concat(builder, [emit("minimum", *ends), emit("maximum", *ends)], 0)
    overlap = float(np.nextafter(_threshold(layer, 3), np.float32(-1)))
    results = _suppress(builder, shapes.expand_dims(builder, scores, 0), corners, layer.scalar(2), overlap)
    best, positions = (shapes.reshape(builder, x, (-1,)) for x in results)
    found = emit("greater", best, float(_threshold(layer, 4)))
    number = reductions.reduce(builder, builder.apply(CONVERT, found, dtype=DType.INT32), "sum", [0])
    return [emit("select", found, positions, 0), emit("select", found, best, 0.0), number]


def _padded_positions(layer: Layer) -> list[Value]:
    positions, _, number = _padded_suppression(layer)
    return [positions, number]


LOWERINGS: dict[str, Lowering] = {
    KIND: _detections,
    "NON_MAX_SUPPRESSION_V4": _padded_positions,
    "NON_MAX_SUPPRESSION_V5": _padded_suppression,
}
