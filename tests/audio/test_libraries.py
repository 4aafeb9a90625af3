"""The presets that follow librosa and torchaudio."""

from dataclasses import replace

import numpy as np
import pytest

from tests.audio.sounds import passing_through, speech_like
from tests.support import flags_for
from tinycc import audio
from tinycc.validation.listening import Listener

CLIP = np.round(speech_like(16000)[0] * np.geomspace(1e-5, 1, 16000) * 32768).astype(np.int16)
"""It swells by more than `top_db`."""
WAVE = CLIP / np.float32(32768)


def test_the_presets_are_librosas_defaults():
    librosa = pytest.importorskip("librosa")
    mel = librosa.feature.melspectrogram(y=WAVE)
    np.testing.assert_allclose(audio.spec("librosa-mel").features(CLIP), mel, rtol=1e-3, atol=1e-12)
    np.testing.assert_allclose(audio.spec("librosa-db").features(CLIP), librosa.power_to_db(mel), atol=1e-3)
    np.testing.assert_allclose(audio.spec("librosa-mfcc").features(CLIP), librosa.feature.mfcc(y=WAVE), atol=2e-3)

    spec = replace(audio.spec("librosa-db"), sample_rate=16000, fft=480, window=401, step=160, mel_bands=40)
    spec = replace(spec, power=False, db_from_peak=True, low_hz=60)
    settings = {"sr": 16000, "n_fft": 480, "win_length": 401, "hop_length": 160, "n_mels": 40, "power": 1, "fmin": 60}
    expected = librosa.amplitude_to_db(librosa.feature.melspectrogram(y=WAVE, **settings), ref=np.max)
    np.testing.assert_allclose(spec.features(CLIP), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("preset", "printed"),
    [
        ("torchaudio-mel", [0.0, 2.75749e-06, 3.4022e-08, 2.36303e-07, 0.00725139]),
        ("torchaudio-db", [-100.0, -55.5949, -74.6824, -66.2653, -21.3958]),
        ("torchaudio-mfcc", [-209.728, -51.3278, -30.7304, 26.6573, -2.05168]),
    ],
)
def test_the_presets_give_what_torchaudio_printed(preset, printed):
    """torchaudio 2.10 gave these for WAVE. It needs all of PyTorch, so it is not run here."""
    features = audio.spec(preset).features(CLIP)
    assert features.shape[1] == 81
    np.testing.assert_allclose(features[[0, 1, 7, 20, 39], [80, 79, 40, 60, 80]], printed, rtol=2e-4)


@pytest.mark.parametrize(
    ("preset", "changes", "target"),
    [
        ("librosa-mel", {"frames": 32, "clip": 16000}, "host"),
        ("librosa-mfcc", {"frames": 32, "sample_rate": 16000}, "host"),
        ("librosa-db", {"clip": 16000, "fft": 480, "window": 401, "step": 160, "db_from_peak": True}, "host"),
        ("torchaudio-db", {"frames": 81}, "host"),
        ("torchaudio-db", {"clip": 16000, "fft": 360, "window": 360, "step": 170, "power": False}, "host"),
        ("torchaudio-mfcc", {"frames": 81}, "cortex-m7"),
    ],
)
def test_the_generated_features_are_pythons_up_to_both_ends_of_a_clip(preset, changes, target):
    spec = replace(audio.spec(preset), **changes)
    spec = replace(spec, frames=spec.frames or 1 + 16000 // spec.step)
    assert spec.clip_samples == 16000
    clips = np.stack([CLIP, CLIP[::-1], 0 * CLIP])
    (features,) = Listener(passing_through(spec, target).sources, flags_for(target)).run_clips(clips)
    tolerance = {"rtol": 2e-3, "atol": 1e-9} if spec.scale == "linear" else {"atol": 0.02}
    np.testing.assert_allclose(features[:, 0], spec.features(clips), **tolerance)
