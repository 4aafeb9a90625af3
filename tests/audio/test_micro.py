"""TFLM's integer front end. tests/frontends/tflite/test_signal.py holds its steps to TFLM's own operators."""

import platform
from dataclasses import replace

import numpy as np
import pytest

import tinycc
from tests.audio.sounds import of_every_loudness, passing_through
from tests.support import flags_for
from tinycc import audio
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.types import Quantization
from tinycc.validation.listening import Listener

SPEECH, WAKE_WORD = audio.spec("micro-speech"), audio.spec("micro-wake-word")
NARROW = audio.MicroSpec(8000, 200, 80, 256, 31, low_hz=20, high_hz=3800, pcan=False, odd_smoothing=0.2, time_last=True)
SOUND = of_every_loudness()


def test_wake_word_features_are_those_of_pymicro_features():
    front_end = pytest.importorskip("pymicro_features").MicroFrontend()
    if platform.libc_ver() >= ("glibc", "2.41"):
        pytest.skip("this C library rounds four of TFLM's weights differently")
    steps = (front_end.process_samples(SOUND[at : at + 160].tobytes()) for at in range(0, len(SOUND) - 159, 160))
    np.testing.assert_array_equal(WAKE_WORD.features(SOUND), [step.features for step in steps if step.features])


def test_speech_features_are_those_of_tflms_preprocessor(shared):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    preprocessor = runtime.Interpreter.from_file(shared / "models/tflm_audio_preprocessor_int8.tflite")
    features = SPEECH.features(SOUND)
    assert len(features) == 215
    for index, frame in enumerate(features):
        preprocessor.set_input(SOUND[None, 320 * index :][:, :480], 0)
        preprocessor.invoke()
        np.testing.assert_array_equal(frame * 256 / 26 - 128, preprocessor.get_output(0))


@pytest.mark.parametrize(
    ("spec", "target"),
    [
        (SPEECH, "host"),
        (NARROW, "host"),
        (replace(WAKE_WORD, input_rate=32000), "host"),
        (audio.MicroSpec(16000, 2000, 999, 2048, 80), "host"),
        (audio.MicroSpec(16000, 64, 64, 64, 32), "host"),
        (SPEECH, "cortex-m7"),
        (WAKE_WORD, "esp32s3"),
    ],
)
def test_the_generated_features_are_pythons_to_the_bit(spec, target):
    quant = None if spec is NARROW else Quantization.per_tensor(26 / 255, -128)
    net = passing_through(replace(spec, frames=1), target, quant)
    heard = Listener(net.sources, flags_for(target)).listen(SOUND)
    expected = quantize(replace(spec, time_last=False).features(SOUND), net.inputs[0].type)
    np.testing.assert_array_equal(heard.outputs[0].reshape(expected.shape), expected)


def test_a_file_changes_a_preset(tmp_path):
    (path := tmp_path / "features.toml").write_text('preset = "Micro-Wake-Word"\nstep = 320\npcan = false\n')
    assert audio.spec(path) == replace(WAKE_WORD, step=320, pcan=False)
    for text, complaint in [
        ('preset = "micro"', "one of mlperf-kws"),
        ('preset = "micro-speech"\ncoefficients = 13', "'coefficients'"),
        ('preset = "micro-speech"\nfft = 1024', "least power of two"),
        ('preset = "micro-speech"\nhigh_hz = 8000', "half the rate"),
        ('preset = "micro-speech"\nlow_hz = 7490', "two FFT bins"),
        ('preset = "librosa-db"\ncenter = true', "center cannot be True"),
    ]:
        path.write_text(text)
        with pytest.raises(tinycc.TinyccError, match=complaint):
            audio.spec(path)
