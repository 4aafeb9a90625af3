"""Folders of images or sound files, with a subfolder for each class."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinycc.audio import FeatureSpec
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.data.array_files import check_size
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SOUNDS = (".flac", ".wav")
IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
"""Pillow knows many more, whatever a file's name says, and runs other programs for some."""
MOST_PIXELS = 64 << 20
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def files_by_class(folder: Path) -> tuple[list[Path], Array | None]:
    """The files, and the name of the subfolder that each is in, if they are in any."""
    # The search starts in each subfolder, since it would not follow one that is a link.
    paths = (path for entry in folder.iterdir() for path in (entry.rglob("*") if entry.is_dir() else [entry]))
    media = (path.relative_to(folder).parts for path in paths if path.suffix.lower() in IMAGES + SOUNDS)
    found = sorted(parts for parts in media if not any(part.startswith(".") for part in parts))
    if not found:
        raise TinyccError(f"{folder} holds no images or sound files; tinycc reads {' '.join(IMAGES + SOUNDS)}")
    loose = [parts for parts in found if len(parts) == 1]
    if 0 < len(loose) < len(found):
        raise TinyccError(f"{folder.joinpath(*loose[0])} is in no class's folder; move it into one, or away")
    classes = None if loose else np.array([parts[0] for parts in found])
    return [folder.joinpath(*parts) for parts in found], classes


def read_media(path: Path, port: Value, audio: FeatureSpec | None) -> Array:
    if path.suffix.lower() in IMAGES:
        return _read_image(path, port)
    return audio.features(audio.read(path)[: audio.clip_samples]) if audio else _read_waveform(path, port)


def _read_image(path: Path, port: Value) -> Array:
    """From 0 to 255, scaled to the port's height and width without cropping, with its channels last or first."""
    from PIL import Image, ImageOps

    lengths = [length for length in port.type.shape if length > 1]
    channels_first = len(lengths) == 3 and lengths[2] not in MODES
    if channels_first:
        lengths = [*lengths[1:], lengths[0]]
    elif len(lengths) == 2:
        lengths.append(1)
    if len(lengths) != 3 or lengths[2] not in MODES:
        raise TinyccError(f"{path} is an image, and input {port.name!r}, a {port.type}, is not; give arrays instead")
    height, width, channels = lengths
    try:
        # Pillow warns of odd metadata, and of sizes that are refused here anyway.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=IMAGE_FORMATS) as image:
            check_size(f"the number of pixels in {path}", image.width * image.height, MOST_PIXELS)
            ImageOps.exif_transpose(image, in_place=True)
            pixels = _in_bytes(image).convert(MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    except MemoryError:  # Pillow asks for as much as a damaged length says.
        raise TinyccError(f"the image {path} is damaged; remove it, or save it again") from None
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise TinyccError(f"cannot read the image {path}: {error}; remove it, or save it again") from None
    return np.asarray(pixels).transpose(2, 0, 1) if channels_first else np.asarray(pixels)


def _in_bytes(image: "Image") -> "Image":
    """Pillow's own conversion would clip deeper pixels at 255."""
    from PIL.Image import fromarray

    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits, so their range is unknown")
    return image


def _read_waveform(path: Path, port: Value) -> Array:
    """From -1 to 1 at the file's own rate, cut to the port's length or ending in silence."""
    import soundfile

    if max(port.type.shape, default=1) < port.type.size:
        raise TinyccError(f"input {port.name!r} is {port.type}, not a waveform; say how it is made with --audio")
    try:
        samples, _ = soundfile.read(path, port.type.size, dtype="float32", always_2d=True, fill_value=0)
    except soundfile.SoundFileError as error:
        raise TinyccError(f"cannot read the sound {path}: {error}; remove it, or save it again") from None
    return np.asarray(samples.mean(axis=1))
