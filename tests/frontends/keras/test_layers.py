"""Saved models against NumPy, without TensorFlow."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.frontends.keras.files import (
    Saved,
    assert_computes,
    dense,
    functional,
    keras_bytes,
    layer,
    load,
    normal,
    sequential,
    tensor,
    weights_bytes,
)
from tinycc import frontends
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Dense, Scan
from tinycc.compiler.types import DType

KERNEL, BIAS, X = normal(4, 4), normal(4), normal(1, 4)
STATISTICS = normal(4, seed=1), normal(4, seed=2), normal(4, seed=3), np.abs(normal(4, seed=4))
GRU_WEIGHTS = normal(4, 9), normal(3, 9), normal(2, 9)
GRU_SETTINGS = {"units": 3, "activation": "tanh", "recurrent_activation": "sigmoid", "reset_after": True}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def batch_norm():
    return layer("BatchNormalization", *STATISTICS, axis=-1, epsilon=1e-3, momentum=0.99, center=True, scale=True)


def normalized(x):
    gamma, beta, mean, variance = STATISTICS
    return (x - mean) / np.sqrt(variance + 1e-3) * gamma + beta


def gru(**config):
    return layer("GRU", *GRU_WEIGHTS, under="cell/", **GRU_SETTINGS, **config)


def gru_outputs(sequence):
    kernel, recurrent, biases = GRU_WEIGHTS
    states = [np.zeros(3)]
    for x in sequence:
        now, past = np.split(x @ kernel + biases[0], 3), np.split(states[-1] @ recurrent + biases[1], 3)
        update, reset = sigmoid(now[0] + past[0]), sigmoid(now[1] + past[1])
        states.append(update * states[-1] + (1 - update) * np.tanh(now[2] + reset * past[2]))
    return np.array(states[1:])


def separable_classifier():
    geometry = {"kernel_size": [3, 3], "strides": [2, 2], "padding": "same", "depth_multiplier": 2}
    return sequential(
        (6, 5, 3),
        layer("Rescaling", scale=2.0, offset=-0.5),
        layer("SeparableConv2D", normal(3, 3, 3, 2), normal(1, 1, 6, 4), BIAS, filters=4, **geometry),
        batch_norm(),
        layer("ReLU", max_value=6.0, negative_slope=0.0, threshold=0.0),
        layer("GlobalAveragePooling2D", data_format="channels_last"),
        layer("Dropout", rate=0.5),
        dense(KERNEL, BIAS, activation="sigmoid"),
    )


def bidirectional_gru():
    weights = {f"{side}_layer/{path}": x for side in ("forward", "backward") for path, x in gru().weights.items()}
    return Saved(layer("Bidirectional", layer=gru(return_sequences=True).entry, merge_mode="concat").entry, weights)


def quantization_aware_dense():
    quantizer = {"num_bits": 8, "per_axis": False, "symmetric": False, "narrow_range": False}
    first = layer("QuantizeLayer", -3.2, 3.175, 0, quantizer={"class_name": "AllValuesQuantizer", "config": quantizer})
    inner = dense(KERNEL, BIAS, activation={"class_name": "QuantizeAwareActivation", "config": {"activation": "relu"}})
    settings = {"weight_attrs": ["kernel"], "activation_attrs": ["activation"], "quantize_output": False}
    scheme = {"class_name": "Default8BitQuantizeConfig", "config": settings}
    weights = KERNEL, BIAS, 0, -2.54, 2.54, 0.0, 5.1
    return sequential((4,), first, layer("QuantizeWrapperV2", *weights, layer=inner.entry, quantize_config=scheme))


def masked_gru():
    mean = layer("GlobalAveragePooling1D")
    return sequential((5, 4), layer("Masking", mask_value=0.0), gru(return_sequences=True), mean)


def spectrogram_volume():
    settings = {"frame_length": 8, "frame_step": 4, "padding": "valid", "expand_dims": True, "data_format": None}
    geometry = {"kernel_size": [2, 2, 1], "strides": [1, 1, 1], "padding": "same"}
    return sequential(
        (32, 1),
        layer("STFTSpectrogram", normal(8, 1, 5), normal(8, 1, 5, seed=1), mode="log", **settings),
        layer("Resizing", height=4, width=6, crop_to_aspect_ratio=True),
        layer("Reshape", target_shape=[4, 3, 2, 1]),
        layer("Conv3D", normal(2, 2, 1, 1, 4), BIAS, filters=4, **geometry),
        layer("MaxPooling3D", pool_size=[2, 2, 2], padding="same"),
    )


def keras2_operators():
    return functional(
        (4,),
        [["tfoplambda", 0, 0], ["dense", 0, 0]],
        (layer("TFOpLambda", function="math.subtract"), [["_CONSTANT_VALUE", -1, 1.0, {"y": ["dense", 1, 0]}]]),
        (dense(KERNEL, BIAS), [[["x", 0, 0, {}]], [["dense", 0, 0, {}]]]),
    )


def keras3_operators():
    def operation(kind, *args, **config):
        return Saved({"class_name": kind, "config": {"name": kind} | config}), [{"args": list(args), "kwargs": {}}]

    key = [{"class_name": "__ellipsis__"}, {"class_name": "__slice__", "config": {"start": 1, "stop": None, "step": 2}}]
    return functional(
        (4,),
        ["Sum", 0, 0],
        operation("TrueDivide", tensor("x"), 127.5),
        operation("Add", 1, tensor("TrueDivide")),
        operation("GetItem", tensor("Add"), key),
        operation("Sum", tensor("GetItem"), axis=-1, keepdims=True),
    )


def test_separable_convolution_with_batch_normalization(path):
    x = normal(1, 6, 5, 3)
    patches = sliding_window_view(np.pad(x[0] * 2 - 0.5, [(0, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))[::2, ::2]
    features = np.einsum("hwcij,ijcm->hwcm", patches, normal(3, 3, 3, 2)).reshape(-1, 6) @ normal(1, 1, 6, 4)[0, 0]
    pooled = normalized(features + BIAS).clip(0, 6).mean(0, keepdims=True)
    assert_computes(load(path, separable_classifier()), x, sigmoid(pooled @ KERNEL + BIAS))


def test_gru_is_one_loop(path):
    graph, x = load(path, sequential((12, 4), gru())), normal(1, 12, 4)
    assert_computes(graph, x, gru_outputs(x[0])[-1:])
    assert [node.op.length for node in graph.nodes if isinstance(node.op, Scan)] == [12]


def test_stateful_layer_goes_on_from_the_last_run(path):
    interpreter, x = Interpreter(load(path, sequential((3, 4), gru(stateful=True)))), normal(6, 4)
    outputs = [interpreter.run([part[None]])[0][0] for part in np.split(x, 2)]
    np.testing.assert_allclose(outputs, gru_outputs(x)[2::3], atol=1e-5)


def test_bidirectional_over_a_length_that_the_user_gives(path):
    graph, x = load(path, sequential((None, 4), bidirectional_gru()), input_shapes={"x": (1, 5, 4)}), normal(5, 4)
    assert_computes(graph, x[None], np.hstack([gru_outputs(x), gru_outputs(x[::-1])[::-1]])[None])


def test_hard_sigmoid_follows_the_version(path):
    slope = 0.2 if path.suffix == ".h5" else 1 / 6
    graph = load(path, sequential((4,), layer("Activation", activation="hard_sigmoid")))
    assert_computes(graph, X, (X * slope + 0.5).clip(0, 1))


def test_h5_lists_a_nested_models_frozen_weights_last(tmp_path):
    frozen = dense(KERNEL.T, -BIAS, name="frozen", trainable=False)
    inner = sequential((4,), frozen, batch_norm(), dense(KERNEL, BIAS))
    arrays = *STATISTICS[:2], KERNEL, BIAS, KERNEL.T, -BIAS, *STATISTICS[2:]
    graph = load(
        tmp_path / "model.h5", sequential((4,), Saved(inner.entry, dict(zip("abcdefgh", arrays, strict=True))))
    )
    assert_computes(graph, X, normalized(X @ KERNEL.T - BIAS) @ KERNEL + BIAS)


def test_keras_file_from_windows_with_more_than_ten_layers(tmp_path):
    model = sequential((4,), *(dense(KERNEL / 2, BIAS * index, name=f"d{index}") for index in range(12)))
    weights = weights_bytes({name.replace("/", "\\", 1): array for name, array in model.weights.items()})
    expected = X
    for index in range(12):
        expected = expected @ KERNEL / 2 + BIAS * index
    assert_computes(load(tmp_path / "model.keras", keras_bytes(model, weights)), X, expected)


def test_keras2_operators_and_shared_layer(tmp_path):
    once = X @ KERNEL + BIAS
    assert_computes(load(tmp_path / "model.h5", keras2_operators()), X, 1 - (once @ KERNEL + BIAS), once)


def test_keras3_operations(tmp_path):
    expected = (1 + X / 127.5)[..., 1::2].sum(-1, keepdims=True)
    assert_computes(load(tmp_path / "model.keras", keras3_operators()), X, expected)


def test_augmentation_is_off_though_keras3_saved_it_as_training(tmp_path, in_process):
    node = {"args": [tensor("x")], "kwargs": {"training": True}}
    model = functional((4,), ["randomflip", 0, 0], (layer("RandomFlip", mode="horizontal"), [node]))
    assert_computes(load(tmp_path / "model.keras", model), X, X)


def test_masked_steps_are_skipped_by_each_recurrent_layer(path):
    second = layer("GRU", normal(3, 9), *GRU_WEIGHTS[1:], under="cell/", name="second", **GRU_SETTINGS)
    layers, x = (gru(return_sequences=True), second), normal(1, 5, 4)
    (expected,) = Interpreter(load(path, sequential((3, 4), *layers))).run([x[:, [0, 2, 3]]])
    x[:, [1, 4]] = -1
    assert_computes(load(path, sequential((5, 4), layer("Masking", mask_value=-1), *layers)), x, expected)


def test_mean_leaves_out_masked_steps(path):
    x = normal(1, 5, 4)
    x[:, 3:] = 0
    assert_computes(load(path, masked_gru()), x, gru_outputs(x[0, :3]).mean(0, keepdims=True))


def test_spectrogram_feeds_a_volume(path):
    assert load(path, spectrogram_volume()).outputs[0].type.shape == (1, 2, 2, 1, 4)


def test_pruning_mask_is_applied(tmp_path, in_process):
    settings = {"layer": dense(KERNEL, BIAS).entry, "pruning_schedule": {}, "block_size": [1, 1]}
    wrapper = layer("PruneLowMagnitude", KERNEL, BIAS, KERNEL > 0, 0, 9, block_pooling_type="AVG", **settings)
    assert_computes(load(tmp_path / "model.h5", sequential((4,), wrapper)), X, X @ np.maximum(KERNEL, 0) + BIAS)


def test_learned_ranges_are_kept(tmp_path, in_process):
    graph = load(tmp_path / "model.h5", quantization_aware_dense())
    (weights,) = [node.inputs[1].type for node in graph.nodes if isinstance(node.op, Dense)]
    rounded = [node.output.type for node in graph.nodes if node.output.type.quant]
    assert [(x.dtype, round(x.scale, 6), x.zero_point) for x in (*rounded, weights)] == [
        (DType.INT8, 0.025, 0),
        (DType.INT8, 0.02, -128),
        (DType.INT8, 0.02, 0),
    ]
    sums = np.round(X / 0.025) * 0.025 @ (np.round(KERNEL / 0.02) * 0.02) + BIAS
    assert_computes(graph, X, np.round(sums.clip(0, 5.1) / 0.02) * 0.02)


def test_public_models_agree_with_keras(shared, in_process):
    pairs = [(shared / "models" / path.stem, path) for path in shared.glob("models/expected/*.npz")]
    pairs += [(path, path.with_suffix(".expected.npz")) for path in shared.glob("cases/*.keras")]
    assert pairs
    for model, outputs in pairs:
        graph, expected = frontends.load(model), np.load(outputs)
        (actual,) = Interpreter(graph).run([expected["x"][0].reshape(graph.inputs[0].type.shape)])
        wanted = expected["y"][0].ravel()
        assert actual.ravel() == pytest.approx(wanted, abs=1e-3 * float(np.abs(wanted).max())), model.name
