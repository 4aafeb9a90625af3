"""Folders of images or sound files, with a subfolder for each class."""

from pathlib import Path

import numpy as np

from tinycc.audio import FeatureSpec
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SOUNDS = (".flac", ".wav")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def files_by_class(folder: Path) -> tuple[list[Path], Array | None]:
    """The files, and the name of the subfolder that each is in, if they are in any."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in IMAGES + SOUNDS)
    found = sorted(path.parts for path in paths if not any(part.startswith(".") for part in path.parts))
    if not found:
        raise TinyccError(f"{folder} holds no images or sound files; tinycc reads {' '.join(IMAGES + SOUNDS)}")
    loose = [parts for parts in found if len(parts) == 1]
    if 0 < len(loose) < len(found):
        raise TinyccError(f"{folder.joinpath(*loose[0])} is in no class's folder; move it into one, or away")
    return [folder.joinpath(*parts) for parts in found], None if loose else np.array([parts[0] for parts in found])


def read_media(path: Path, port: Value, audio: FeatureSpec | None) -> Array:
    if path.suffix.lower() in IMAGES:
        return _read_image(path, port)
    return audio.features(audio.read(path)[: audio.clip_samples]) if audio else _read_waveform(path, port)


def _read_image(path: Path, port: Value) -> Array:
    """From 0 to 255, scaled to the port's height and width without cropping, with its channels last or first."""
    from PIL import Image, ImageOps

    lengths = [length for length in port.type.shape if length > 1]
    channels_first = len(lengths) == 3 and lengths[2] not in MODES
    height, width, channels = [*lengths[1:], lengths[0]] if channels_first else [*lengths, 1, 1, 1][:3]
    if len(lengths) not in (2, 3) or channels not in MODES:
        raise TinyccError(f"{path} is an image, and input {port.name!r}, a {port.type}, is not; give arrays instead")
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            pixels = upright.convert(MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TinyccError(f"cannot read the image {path}: {error}; remove it, or save it again") from None
    return np.asarray(pixels).transpose(2, 0, 1) if channels_first else np.asarray(pixels)


def _read_waveform(path: Path, port: Value) -> Array:
    """From -1 to 1 at the file's own rate, cut to the port's length or ending in silence."""
    import soundfile

    if max(port.type.shape, default=1) < port.type.size:
        raise TinyccError(f"input {port.name!r} is a {port.type}, not a waveform; say how it is made with --audio")
    try:
        samples, _ = soundfile.read(path, port.type.size, dtype="float32", always_2d=True, fill_value=0)
    except soundfile.SoundFileError as error:
        raise TinyccError(f"cannot read the sound {path}: {error}; remove it, or save it again") from None
    return np.asarray(samples.mean(axis=1))
