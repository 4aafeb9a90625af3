"""Lowers the operators of `ai.onnx.ml` that scikit-learn's networks, linear models and scalers export to."""

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import indexing, linear, reductions, shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, cast
from tinycc.frontends.onnx.operators.normalizations import unit_length

NORM_ORDERS = {"L1": 1, "L2": 2}


def _features(layer: Layer) -> Value:
    return cast(layer.builder, layer.input(), DType.FLOAT32)


def _scaler(layer: Layer) -> Value:
    emit = layer.builder.elementwise
    centred = emit("sub", _features(layer), np.array(layer.reals("offset")))
    return emit("mul", centred, np.array(layer.reals("scale")))


def _normalizer(layer: Layer) -> Value:
    norm = layer.text("norm", "MAX")
    require(norm in NORM_ORDERS, f"norm={norm!r} is not supported")
    return unit_length(layer.builder, _features(layer), -1, NORM_ORDERS[norm])


def _scores(layer: Layer, count: int) -> Value:
    """[samples, count]. A vector of features is one sample."""
    samples = shapes.reshape(layer.builder, _features(layer), (-1, layer.shape()[-1]))
    weights, bias = np.reshape(layer.reals("coefficients"), (count, -1)), layer.reals("intercepts", [0.0] * count)
    return linear.dense(layer.builder, samples, weights, np.array(bias))


def _linear_regressor(layer: Layer) -> Value:
    layer.choice("post_transform", "NONE")
    return _scores(layer, layer.integer("targets", 1))


def _linear_classifier(layer: Layer) -> list[Value]:
    layer.discard("multi_class")  # It only says how the model was trained.
    require("classlabels_strings" not in layer.attributes, "its labels are text, so train it on integer labels")
    builder, labels = layer.builder, Value.constant(np.array(layer.integers("classlabels_ints"), np.int64))
    scores = _scores(layer, labels.type.size)
    label = indexing.take(builder, labels, 0, reductions.arg_reduce(builder, scores, "max", -1))
    match layer.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX"):
        case "LOGISTIC":
            return [label, builder.elementwise("logistic", scores)]
        case "SOFTMAX":
            return [label, reductions.softmax(builder, scores)]
    return [label, scores]


def _feature_extractor(layer: Layer) -> Value:
    builder, x = layer.builder, layer.input()
    rows = shapes.expand_dims(builder, x, 0) if x.type.rank == 1 else x
    return indexing.take(builder, rows, rows.type.rank - 1, shapes.reshape(builder, layer.input(1), (-1,)))


def _zip_map(layer: Layer) -> Value:
    """A dictionary from labels to scores is left as the scores, in the labels' order."""
    layer.discard("classlabels_int64s", "classlabels_strings")
    return layer.input()


LOWERINGS: dict[str, Lowering] = {
    "ai.onnx.ml.ArrayFeatureExtractor": _feature_extractor,
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.Normalizer": _normalizer,
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.ZipMap": _zip_map,
}
