"""What TensorFlow's converter writes with SELECT_TF_OPS computes what TensorFlow does."""

import numpy as np
import pytest

import tinycc
from tinycc.compiler.operators import Scan
from tinycc.errors import ModelError


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture
def agrees_with_tensorflow(tf, tmp_path):
    def check(function, *shape):
        traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
        (tmp_path / "model.tflite").write_bytes(converter.convert())
        x = np.random.default_rng(0).standard_normal([length or 1 for length in shape], np.float32)
        x[:, 3:4] = 0  # A step to mask.
        net, expected = tinycc.compile(tmp_path / "model.tflite"), traced(x).numpy()
        np.testing.assert_allclose(net.run(x), expected, atol=1e-4 * np.abs(expected).max())
        return net.graph

    return check


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_recurrent_layers_stay_loops(agrees_with_tensorflow):
    keras = pytest.importorskip("keras")
    nn = keras.layers
    layers = [nn.Masking(), nn.Bidirectional(nn.LSTM(3, return_sequences=True)), nn.GRU(2)]
    graph = agrees_with_tensorflow(keras.Sequential([keras.Input((7, 3)), *layers]), None, 7, 3)
    assert sum(isinstance(node.op, Scan) for node in graph.nodes) == 3


def test_masked_spectrogram_turns_back_into_sound(tf, agrees_with_tensorflow):
    def denoise(x):
        spectra = tf.signal.stft(x, 64, 16)
        gains = tf.cast(tf.sigmoid(abs(spectra)), tf.complex64)
        turned = tf.exp(tf.complex(0.0, tf.math.angle(spectra)))
        return tf.signal.inverse_stft(spectra * gains - turned, 64, 16)

    agrees_with_tensorflow(denoise, 1, 256)


def test_both_kinds_of_mfcc(tf, agrees_with_tensorflow):
    def features(x):
        bands = abs(tf.signal.stft(x, 100, 50)) @ tf.signal.linear_to_mel_weight_matrix(20, 65, 8000, 20, 3800)
        power = tf.raw_ops.AudioSpectrogram(input=tf.transpose(x), window_size=100, stride=50, magnitude_squared=True)
        first = tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(bands + 1e-6))
        return tf.concat([first, tf.raw_ops.Mfcc(spectrogram=power, sample_rate=8000)], -1)

    agrees_with_tensorflow(features, 2, 400)


def test_complex_transforms(tf, agrees_with_tensorflow):
    def shuffle(x):
        spectra = tf.signal.fft(tf.complex(x, x * x))
        joined = tf.concat([tf.math.conj(spectra) / 2 + 1j, -spectra * spectra], 0)
        return tf.math.imag(tf.signal.ifft(tf.pad(tf.transpose(joined), [(0, 1), (1, 0)])))

    agrees_with_tensorflow(shuffle, 2, 12)


def test_pools_of_volumes(tf, agrees_with_tensorflow):
    agrees_with_tensorflow(lambda x: tf.nn.avg_pool3d(tf.nn.max_pool3d(x, 3, 2, "SAME"), 2, 1, "SAME"), 1, 5, 6, 7, 2)


def test_suppression_that_is_not_static_gets_advice_that_works(tf, agrees_with_tensorflow):
    with pytest.raises(ModelError, match="NonMaxSuppressionV4"):
        agrees_with_tensorflow(lambda x: tf.image.non_max_suppression_padded(x[:, 4:8], x[:, 0], 5), 30, 8)

    def advised(x):
        limits = {"max_output_size": 5, "iou_threshold": 0.3, "score_threshold": 0.0}
        return tf.raw_ops.NonMaxSuppressionV4(boxes=x[:, 4:8], scores=x[:, 0], pad_to_max_output_size=True, **limits)[0]

    agrees_with_tensorflow(advised, 30, 8)
