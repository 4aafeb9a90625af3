"""The features that well-known models and libraries use, and files that give or change the settings."""

import os
from dataclasses import asdict, replace
from pathlib import Path

from tinycc.arguments import NAME_OR_PATH
from tinycc.audio.framing import AudioSpec
from tinycc.audio.micro import MicroSpec
from tinycc.audio.spectra import FeatureSpec
from tinycc.errors import TinyccError
from tinycc.toml_file import as_record, read_toml

_TORCHAUDIO = FeatureSpec(
    *(16000, 400, 200, 400, 128),
    low_hz=0,
    high_hz=0,
    power=True,
    mel_scale="htk",
    scale="linear",
    orthonormal=True,
    center="reflect",
    time_last=True,
)
_LIBROSA = replace(
    _TORCHAUDIO,
    sample_rate=22050,
    window=2048,
    step=512,
    fft=2048,
    mel_scale="slaney",
    equal_areas=True,
    center="zeros",
)

PRESETS: dict[str, AudioSpec] = {
    "mlperf-kws": FeatureSpec(16000, 480, 320, 512, mel_bands=40, frames=49, coefficients=10, normalize=True),
    "kws-8khz": FeatureSpec(
        8000, 200, 160, 256, mel_bands=20, frames=50, coefficients=13, lead_in=True, time_last=True
    ),
    "micro-speech": MicroSpec(16000, 480, 320, 512, mel_bands=40, int8_steps=True, signal_library=True),
    "micro-wake-word": MicroSpec(16000, 480, 160, 512, mel_bands=40),
    "librosa-mel": _LIBROSA,
    "librosa-db": replace(_LIBROSA, scale="db", top_db=80),
    "librosa-mfcc": replace(_LIBROSA, scale="db", top_db=80, coefficients=20),
    "torchaudio-mel": _TORCHAUDIO,
    "torchaudio-db": replace(_TORCHAUDIO, scale="db"),
    "torchaudio-mfcc": replace(_TORCHAUDIO, scale="db", top_db=80, coefficients=40),
}


def spec(source: AudioSpec | str | os.PathLike[str], input_rate: int | None = None) -> AudioSpec:
    """A preset by name, or a TOML file of settings."""
    if not isinstance(source, AudioSpec):
        NAME_OR_PATH.check("audio", source)
        source = PRESETS.get(str(source).lower()) or _read_spec(Path(source))
    return replace(source, input_rate=input_rate) if input_rate else source


def _read_spec(path: Path) -> AudioSpec:
    if not os.path.lexists(path):
        raise TinyccError(f"--audio takes {', '.join(PRESETS)} or a TOML file, and {path} is neither")
    settings = read_toml(path, "audio settings file")
    try:
        if (name := settings.pop("preset", None)) is None:
            return as_record(settings, FeatureSpec)
        if not (preset := PRESETS.get(str(name).lower())):
            raise ValueError(f"its preset must be one of {', '.join(PRESETS)}")
        return as_record(asdict(preset) | settings, type(preset))
    except ValueError as error:
        raise TinyccError(f"cannot use the audio settings file {path}: {error}; docs/audio.md has an example") from None
