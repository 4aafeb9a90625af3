"""The examples that listen, against the programs that users run today."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from examples.wake_word import __main__ as wake_word
from examples.yes_no import __main__ as yes_no
from tests.audio.sounds import of_every_loudness
from tests.tflite_writer import SAME, Model
from tinycc import audio
from tinycc.compiler.fixed_point import quantize

RATE = 16000
PHRASES = {"okay nah boo": True, "hello there, how are you": False, "okay, turn on the light": False}


def spoken(text, folder):
    """Between two seconds of faint noise."""
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", folder / "spoken.wav", text], check=True)
    speech, rate = soundfile.read(folder / "spoken.wav", dtype="int16")
    resampled = np.interp(np.arange(0, len(speech), rate / RATE), np.arange(len(speech)), speech)
    samples = np.pad(resampled / 2, RATE)
    return (samples + np.random.default_rng(0).normal(0, 20, len(samples))).astype(np.int16)


def assert_wakes_as_pymicro_wakeword_does(model, threshold, folder):
    theirs = pytest.importorskip("pymicro_wakeword")
    reference = theirs.MicroWakeWord.from_builtin(theirs.Model.OKAY_NABU)
    model = model or reference.tflite_model
    reference.model_path = bytes(model)
    device = wake_word.device_for(model, threshold, reference.sliding_window_size)
    clips = [(spoken(text, folder), wakes) for text, wakes in PHRASES.items()] + [(of_every_loudness(), False)]
    for samples, wakes in clips:
        reference.reset()
        frames = theirs.MicroWakeWordFeatures().process_streaming(samples.tobytes())
        scores = np.array([reference.process_streaming_prob(frame) for frame in frames])
        above = np.flatnonzero(scores > threshold)
        found = wake_word.detections(device, samples)
        assert len(found) == bool(len(above)) == wakes
        if wakes:
            # It runs the network in TFLite, whose roundings are not TFLM's.
            assert tuple(found[0]) == pytest.approx((0.03 + 0.01 * above[0], scores[above[0]]), abs=0.02)


def test_the_wake_word_of_pymicro_wakeword_is_heard_when_it_hears_it(tmp_path):
    assert_wakes_as_pymicro_wakeword_does(None, 0.85, tmp_path)


def test_so_is_that_of_esphome(shared, tmp_path, capsys):
    model = shared / "models/mww_v2_okay_nabu.tflite"
    assert_wakes_as_pymicro_wakeword_does(model, 0.97, tmp_path)
    soundfile.write(tmp_path / "wake.wav", spoken("okay nah boo", tmp_path), RATE)
    wake_word.main([str(model), str(tmp_path / "wake.wav")])
    assert capsys.readouterr().out.count("the wake word, at 0.") == 1


def test_micro_speech_gives_the_scores_of_tflms_two_models(shared):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    paths = [shared / f"models/tflm_{name}_int8.tflite" for name in ("audio_preprocessor", "micro_speech")]

    def outputs(path, inputs):
        interpreter = runtime.Interpreter.from_file(path)
        for x in inputs:
            interpreter.set_input(x.reshape(1, -1), 0)
            interpreter.invoke()
            yield interpreter.get_output(0).ravel()

    clips, device = np.load(shared / "data/speech_commands_wav.npz")["x"][:60], yes_no.device_for(paths[1])
    frames = np.lib.stride_tricks.sliding_window_view(clips, 480, axis=1)[:, ::320]
    expected = list(outputs(paths[1], (np.stack(list(outputs(paths[0], clip))) for clip in frames)))
    np.testing.assert_array_equal(device.net.run_audio(clips), expected)
    np.testing.assert_array_equal([yes_no.scores(device, clip)[0] for clip in clips[:3]], expected[:3])


def test_a_model_of_micro_speechs_shape_is_scored_on_each_latest_second(tmp_path, capsys):
    random, model = np.random.default_rng(0), Model()
    x = model.op("RESHAPE", model.input((1, 1960), "int8", (26 / 256, -128)), [1, 49, 40, 1])
    weights = model.constant(random.integers(-99, 99, (4, 10, 8, 1), np.int8), (0.001, 0))
    bias = model.constant(np.zeros(4, np.int32), (0.001 * 26 / 256, 0))
    settings = {"stride_h": 2, "stride_w": 2, "dilation_h_factor": 1, "dilation_w_factor": 1, "padding": SAME}
    x = model.op("CONV_2D", x, weights, bias, quant=(0.2, 0), **settings)
    model.op("REDUCE_MAX", x, [1, 2], keep_dims=False)
    path, samples = model.write(tmp_path / "model.tflite"), of_every_loudness()[: 2 * RATE]

    device = yes_no.device_for(path)
    windows = np.lib.stride_tricks.sliding_window_view(audio.spec("micro-speech").features(samples), (49, 40))[::2]
    expected = device.net.run(quantize(windows.reshape(-1, 1960), device.net.inputs[0].type))
    np.testing.assert_array_equal(yes_no.scores(device, samples), expected)
    soundfile.write(tmp_path / "sound.wav", samples[:9000], RATE)
    yes_no.main([str(path), str(tmp_path / "sound.wav")])
    assert "Heard: " in capsys.readouterr().out


@pytest.mark.parametrize("example", [wake_word, yes_no])
def test_the_firmware_is_short(example):
    assert len(Path(example.__file__).with_name("main.c").read_text().splitlines()) < 40
