"""The threshold curve of `evaluate`, and the recordings that it reads."""

import numpy as np
import pytest
import soundfile

import tinycc
from tests.audio.sounds import identity, of_every_loudness
from tests.small_models import save
from tinycc import audio
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Elementwise, Reduce
from tinycc.compiler.types import DType, TensorType
from tinycc.data.reader import DataReader, Layout

SPEC = audio.MicroSpec(16000, 256, 200, 256, 4)
SOUND = of_every_loudness()


def loudness_meter():
    """A streaming model of two frames, whose lone score rises with their loudest band and that of the two before."""
    builder = Builder()
    loudest = builder.apply(Reduce("max", (1,)), builder.input("x", TensorType((1, 8), DType.FLOAT32)))
    before = builder.state("before", loudest.type, np.zeros(loudest.type.shape, np.float32))
    before.update = loudest
    total = builder.apply(Elementwise("add"), loudest, before.value)
    return builder.finish(builder.apply(Elementwise("logistic"), builder.elementwise("sub", total, 30.0)))


def test_the_curve_counts_keywords_that_are_found_or_confused_and_false_alarms(tmp_path, command):
    save(identity((1, 4)), tmp_path / "net.tir")
    (tmp_path / "features.toml").write_text('preset = "micro-wake-word"\nmel_bands = 4')
    x = [[0.9, 0, 0.15, 0], [0, 0.2, 0, 0.75], [0, 0, 0.85, 0], [0.6, 0, 0.35, 0], [0, 0, 0.55, 0.45], [0, 0, 0, 1]]
    classes = ["_silence_", "Unknown", "yes", "no"]
    np.savez(tmp_path / "data.npz", x=np.float32(x), y=[0, 1, 2, 2, 3, 3], classes=classes)
    options = {"audio": tmp_path / "features.toml", "data": tmp_path / "data.npz"}

    curve = tinycc.compile(tmp_path / "net.tir", **options).report["evaluation"]["thresholds"]
    points = {point.pop("threshold"): tuple(point.values()) for point in curve["points"]}
    assert (curve["keyword_clips"], curve["other_clips"]) == (4, 2)
    assert [points[x] for x in (0.1, 0.5, 0.8, 0.99)] == [(0.75, 0.25, 1), (0.5, 0.25, 0.5), (0.5, 0, 0), (0.25, 0, 0)]

    detector = "--audio-threshold", 0.77, "--audio-background", 0
    text = command("evaluate", "net.tir", "--audio", "features.toml", "--data", "data.npz", *detector)
    assert ["0.77", "40.0%", "0.0%", "0.0%"] in [line.split() for line in text.splitlines()]


def test_a_streaming_model_is_scored_by_whole_recordings(tmp_path):
    quiet = np.zeros(4000, np.int16)
    sounds = {"0/a": SOUND[:5000], "0/b": SOUND[:4000], "1/c": SOUND[21000:45000], "1/d": SOUND[:4000] * 2}
    sounds = {name: np.concatenate([quiet, sound, quiet]) for name, sound in sounds.items()}
    for name, sound in sounds.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / f"{name}.wav", sound, 16000)
    net = tinycc.compile(loudness_meter(), audio=SPEC, audio_threshold=0.6, audio_smoothing=3, data=tmp_path)
    curve = net.report["evaluation"]["thresholds"]
    assert (curve["keyword_clips"], curve["other_clips"]) == (2, 2)
    scores = [net.listen(sound).scores for sound in sounds.values()]
    for point in curve["points"]:
        fires = [bool(audio.Detector(point["threshold"], 3).detections(x, 1)) for x in scores]
        assert (point["false_alarms"], point["found"]) == (np.mean(fires[:2]), np.mean(fires[2:]))
    assert len({point["found"] - point["false_alarms"] for point in curve["points"]}) > 1


@pytest.mark.parametrize("hop", [1000, 1100])
def test_clips_of_a_long_sound_keep_the_noise_that_came_before(tmp_path, hop):
    soundfile.write(tmp_path / "long.wav", SOUND, 16000)
    graph = identity((1, 5, 4))
    data = DataReader(graph, audio=SPEC.fitted_to(graph), layout=Layout(hop=hop)).read(tmp_path, "sounds")
    first, phase = divmod(21 * hop, 200)
    np.testing.assert_array_equal(data.read(21)[0][0], SPEC.features(SOUND[phase:])[first : first + 5])
