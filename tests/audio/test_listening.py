"""One call from samples to scores, and on to detections."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

import tinycc
from tests.audio.sounds import identity, of_every_loudness, passing_through
from tests.small_models import running_sum, save
from tests.support import WARNINGS
from tinycc import audio
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Scan, Window
from tinycc.compiler.types import DType, Quantization, TensorType

SOUND = of_every_loudness()
SPEC = audio.MicroSpec(16000, 256, 200, 256, 8)
STEPS = Quantization.per_tensor(26 / 255, -128)

DETECTING = """
#include "board.h"
#include "net_audio.h"

int main(void) {
    static net_arena_t arena;
    static net_audio_t audio;
    int16_t samples[50];
    net_init(&arena);
    net_audio_init(&audio);
    for (int heard = 50; board_read(samples, sizeof samples); heard += 50) {
        const int detected = net_audio_detect(&audio, &arena, samples, 50);
        const float record[3] = {(float)heard / NET_AUDIO_RATE, (float)detected, audio.score};
        if (detected >= 0) board_write(record, sizeof record);
    }
    return sizeof audio != STATE_BYTES;
}
"""


def convolutions(shape, image):
    random, builder = np.random.default_rng(0), Builder()
    x = builder.reshape(builder.input("x", TensorType(shape, DType.INT8, STEPS)), image)
    for channels in (1, 4):
        stored = random.integers(-100, 100, (4, 3, 3, channels), np.int8)
        weights = Value.constant(stored, quant=Quantization.per_tensor(0.003))
        bias = Value.constant(np.zeros(4, np.int32))
        x = builder.apply(Conv(window=Window((3, 3))), x, weights, bias, quant=Quantization.per_tensor(0.2))
    return builder.finish(x)


@pytest.mark.parametrize(
    ("shape", "time_last", "hop", "hop_frames"),
    [
        ((1, 21, 8, 1), False, None, 1),
        ((1, 8, 21, 1), True, None, 1),
        ((1, 21, 8, 1), False, 4, 4),
        ((1, 168), False, 16, 2),
        ((1, 8, 21, 1), True, 2, 2),
    ],
)
def test_each_run_sees_the_latest_frames(shape, time_last, hop, hop_frames):
    graph = convolutions(shape, shape if len(shape) > 2 else (1, 21, 8, 1))
    net = tinycc.compile(graph, audio=replace(SPEC, time_last=time_last), hop=hop)
    assert net.sources.audio.slides == bool(hop)
    windows = np.lib.stride_tricks.sliding_window_view(SPEC.features(SOUND), 21, axis=0)[::hop_frames]
    expected = net.run((windows if time_last else windows.swapaxes(1, 2)).reshape(-1, *shape[1:]))
    heard = net.listen(SOUND)
    np.testing.assert_array_equal(heard.outputs[0][:, 0], expected)
    np.testing.assert_allclose(heard.seconds[:2] * 16000, 256 + 200 * np.array([20, 20 + hop_frames]))
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(net.run_audio(SOUND[:4400]), expected[:1])


def test_a_model_with_a_state_sees_each_frame_once():
    spec = replace(SPEC, mel_bands=2)
    features = spec.features(SOUND)
    expected = 1 + features[: len(features) // 2 * 2].reshape(-1, 4).cumsum(axis=0)
    net = tinycc.compile(running_sum(), audio=spec, weights_blob=True)
    np.testing.assert_allclose(net.listen(SOUND).scores, expected, rtol=1e-5)
    assert net.listen(SOUND[:300]).scores.shape == (0, 4)


def test_a_loop_over_the_whole_window_starts_afresh_in_each_run():
    type, body, builder = TensorType((8,), DType.FLOAT32), Builder(), Builder()
    adding = body.finish(body.elementwise("add", body.input("total", type), body.input("frame", type)))
    frames, total = builder.input("x", type.with_shape((3, 8))), builder.state("total", type, np.zeros(8, np.float32))
    total.update = builder.apply(Scan(adding, 3, carried=1, sequences=1), total.value, frames)
    expected = np.lib.stride_tricks.sliding_window_view(SPEC.features(SOUND), 3, axis=0).sum(axis=2)
    heard = tinycc.compile(builder.finish(total.update), audio=SPEC).listen(SOUND)
    np.testing.assert_allclose(heard.scores, expected, rtol=1e-5)


def test_features_that_follow_the_peak_are_made_anew_in_each_hop():
    spec = audio.FeatureSpec(16000, 256, 256, 256, 8, frames=6, scale="db", top_db=20)
    net = passing_through(spec, hop=2)
    expected = spec.features([SOUND[start:][: 6 * 256] for start in range(0, 20 * 512, 512)])
    np.testing.assert_allclose(net.listen(SOUND).outputs[0][:20, 0], expected, atol=5e-3)
    assert "change with the clip's peak" in str(net)


def test_a_detection_needs_a_high_mean_and_a_pause():
    scores = np.array([[9, 0, 0], [9, 1, 0], [9, 0, 0], [9, 1, 0], [9, 1, 0], [9, 1, 1], [9, 0.5, 1], [9, 1, 1]])
    detector = audio.Detector(0.5, smoothing=2, hold_off=1, background=(0,))
    assert detector.detections(scores, period=0.5, start=10) == [(12, 1, 1), (13, 2, 1)]
    assert [x.seconds for x in replace(detector, hold_off=0).detections(scores, 1)] == [4, 5, 6, 7]
    assert detector.detections(scores[:1], 1) == []


@pytest.mark.parametrize(("target", "quant"), [("host", None), ("cortex-m7", STEPS)])
def test_the_generated_detector_is_pythons(tmp_path, target, quant):
    options = {"audio_threshold": 9.5, "audio_smoothing": 3, "audio_hold_off": 0.1, "audio_background": "0,7"}
    net = passing_through(replace(SPEC, window=250, frames=1), target, quant, name="net", **options)
    (tmp_path / "main.c").write_text(DETECTING)
    flags = ["-O2", *WARNINGS, f"-DSTATE_BYTES={net.report['audio_state_bytes']}"]
    output = tinycc.build(tmp_path / "main.c", net, flags=flags).run(SOUND.tobytes()).output
    expected = net.listen(SOUND).detections
    assert len(expected) > 5 and len({x.class_index for x in expected}) > 1
    np.testing.assert_allclose(np.frombuffer(output, np.float32).reshape(-1, 3), expected, rtol=1e-6)


def test_run_prints_the_detections_and_saves_every_runs_scores(tmp_path, command):
    save(identity((1, 40), STEPS), tmp_path / "net.tir")
    soundfile.write(tmp_path / "long.wav", SOUND, 16000)
    options = "--audio", "micro-wake-word", "--audio-threshold", 20
    text = command("run", "net.tir", *options, "--input", "long.wav", "-o", "y.npy")
    assert "every 10 ms" in text and "seconds" in text
    expected = quantize(audio.spec("micro-wake-word").features(SOUND), TensorType((), DType.INT8, STEPS))
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy")[:, 0], expected)


@pytest.mark.parametrize(
    ("shape", "options", "complaint"),
    [
        ((1, 168), {"hop": 12}, "8 steps .* multiple"),
        ((1, 21, 8), {"hop": 2, "time_axis": 2}, "not that of the audio frames"),
        ((1, 8, 21), {}, "such as time_last"),
        ((1, 21, 8), {"audio_threshold": 0.5}, "one score for each class"),
        ((1, 8), {"audio_threshold": 0.5, "audio_background": [8]}, "from 0 to 7"),
        ((1, 8), {"audio_threshold": float("nan")}, "such as 0.85"),
        ((1, 8), {"audio_smoothing": 5}, "nothing without --audio-threshold"),
    ],
)
def test_what_cannot_be_heard_is_refused(shape, options, complaint):
    with pytest.raises(tinycc.TinyccError, match=complaint):
        tinycc.compile(identity(shape, STEPS), audio=SPEC, **options)
