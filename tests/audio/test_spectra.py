from dataclasses import replace

import numpy as np
import pytest
import soundfile

import tinycc
from tests.audio.sounds import passing_through, speech_like
from tests.support import flags_for
from tinycc import audio
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.types import Quantization
from tinycc.validation.listening import Listener

MLPERF, NARROW = audio.spec("mlperf-kws"), audio.spec("kws-8khz")
ODD = audio.FeatureSpec(4000, 51, 51, 64, mel_bands=12, frames=7, low_hz=0, high_hz=2000, power=True)


@pytest.mark.parametrize(
    ("spec", "target"),
    [
        (MLPERF, "host"),
        (replace(MLPERF, input_rate=48000, power=True), "host"),
        (replace(NARROW, input_rate=16000), "host"),
        (ODD, "host"),
        (replace(ODD, low_hz=200, mel_bands=23, coefficients=21, normalize=True), "host"),
        (NARROW, "cortex-m7"),
        (MLPERF, "esp32"),
    ],
)
def test_the_generated_features_are_pythons(spec, target):
    clips = [*spec.clips(speech_like(spec.clip_samples)), spec.clips([0]), spec.clips([-32768, 32767] * 20)]
    (features,) = Listener(passing_through(spec, target).sources, flags_for(target)).run_clips(np.array(clips))
    np.testing.assert_allclose(features[:, 0], spec.features(clips), atol=5e-3)


def test_features_are_quantized_for_the_model_and_come_from_a_sound_file(tmp_path):
    net = passing_through(NARROW, quant=Quantization.per_tensor(0.2, 10))
    soundfile.write(tmp_path / "word.wav", speech_like(8000).T[:7000], 8000, "PCM_24")
    expected = quantize(NARROW.features(NARROW.read(tmp_path / "word.wav")), net.inputs[0].type)
    error = np.abs(net.run_audio(tmp_path / "word.wav")[0].astype(int) - expected)
    assert expected.shape == (13, 50) and error.max() <= 1 and error.mean() < 0.01


def test_python_features_are_tensorflows():
    signal = pytest.importorskip("tensorflow").signal
    clip = MLPERF.clips(speech_like(16000)[0])
    spectra = np.abs(signal.stft(np.float32(clip / clip.max()), 480, 320, 512))
    bands = spectra @ signal.linear_to_mel_weight_matrix(40, 257, 16000, 20, 4000).numpy()
    expected = signal.mfccs_from_log_mel_spectrograms(np.log(bands + 1e-6))[:, :10]
    np.testing.assert_allclose(MLPERF.features(clip), expected, atol=2e-3)


def test_resampling_keeps_low_tones_and_drops_those_that_would_alias():
    spec = replace(NARROW, coefficients=0, input_rate=16000)
    low, high = (spec.features(0.5 * np.sin(2 * np.pi * hz * np.arange(16000) / 16000))[:, 9] for hz in (1000, 7000))
    direct = replace(spec, input_rate=0).features(0.5 * np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000))[:, 9]
    assert abs(low.max() - direct.max()) < 0.02 and high.max() < low.max() - np.log(200)


def test_settings_come_from_a_toml_file(tmp_path):
    text = "sample_rate=4000\nwindow=51\nstep=51\nfft=64\nmel_bands=12\nframes=7\nlow_hz=0\nhigh_hz=2e3\npower=true\n"
    path = tmp_path / "features.toml"
    path.write_text(text)
    assert audio.spec(path) == ODD
    for old, new, complaint in [
        ("fft=64", "fft=56", "power of two"),
        ("fft=64", "ftt=64", "'ftt'"),
        ("fft=64", "", "lacks fft"),
        ("true", '"yes"', "power cannot be 'yes' .*expected bool"),
        ("=7", "=", "must be TOML"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(tinycc.TinyccError, match=complaint):
            audio.spec(path)


def test_what_would_give_wrong_features_is_refused(tmp_path):
    soundfile.write(tmp_path / "cd.wav", np.zeros(100), 44100)
    soundfile.write(tmp_path / "unscaled.wav", [3000.0], 16000, "FLOAT")
    soundfile.write(tmp_path / "nan.wav", [np.nan], 16000, "FLOAT")
    for name in ("text.wav", "text.raw"):
        (tmp_path / name).write_text("not sound")
    for attempt, complaint in [
        (lambda: tinycc.compile(passing_through(NARROW).graph, audio=replace(NARROW, time_last=False)), "trained with"),
        (lambda: audio.spec("mlperf-kws", 44100), "whole number"),
        (lambda: replace(MLPERF, frames=4096, input_rate=16000 * 48), "may span at most"),
        (lambda: MLPERF.read(tmp_path / "cd.wav"), "44100 Hz, not 16000; resample it"),
        (lambda: MLPERF.read(tmp_path / "unscaled.wav"), "between -1 and 1"),
        (lambda: MLPERF.read(tmp_path / "nan.wav"), "between -1 and 1"),
        (lambda: MLPERF.features(np.zeros((16000, 2))), "axis of channels"),
        (lambda: MLPERF.features(np.full(100, 128, np.uint8)), "must be int16"),
        (lambda: MLPERF.features([[0], [0, 0]]), "differ in length"),
        (lambda: MLPERF.read(tmp_path / "text.wav"), "not a sound file"),
        (lambda: MLPERF.read(tmp_path / "text.raw"), "not a sound file"),
        (lambda: MLPERF.read(tmp_path / "absent.wav"), "cannot read"),
        (lambda: MLPERF.features(np.zeros(16001)), "cut it to 16,000"),
        (lambda: MLPERF.features([300.0]), "between -1 and 1"),
    ]:
        with pytest.raises(tinycc.TinyccError, match=complaint):
            attempt()
