"""Audio features from one specification: here in Python, and in `codegen.emit.audio` as streaming C."""

from tinycc.audio.detector import Detection, Detector
from tinycc.audio.framing import AudioSpec
from tinycc.audio.micro import MicroSpec
from tinycc.audio.presets import PRESETS, spec
from tinycc.audio.spectra import FeatureSpec

__all__ = ["PRESETS", "AudioSpec", "Detection", "Detector", "FeatureSpec", "MicroSpec", "spec"]
