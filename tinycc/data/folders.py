"""Folders of images or sound files, with a subfolder for each class."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.data.array_files import check_size
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGES = (
    *(".avif", ".bmp", ".dib", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".tga", ".tif", ".tiff", ".webp"),
)
SOUNDS = (".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".w64", ".wav", ".wave")
NOTES = (
    *(".csv", ".db", ".html", ".ini", ".json", ".log", ".md"),
    *(".tsv", ".txt", ".xml", ".xmp", ".yaml", ".yml", "license", "readme"),
)
"""The suffixes or names of what lies beside samples, and is none."""
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
IMAGE_FORMATS = ("AVIF", "BMP", "DIB", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "QOI", "TIFF", "WEBP", "TGA")
"""Pillow knows many more, whatever a file's name says, and runs other programs for some."""
MOST_PIXELS = 64 << 20
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def files_by_class(folder: Path) -> tuple[list[Path], Array | None]:
    """The files, and the name of the subfolder that each is in, if they are in any. No sample is passed over."""
    # The search starts in each subfolder, since it would not follow one that is a link.
    paths = (path for entry in folder.iterdir() for path in (entry.rglob("*") if entry.is_dir() else [entry]))
    visible = (path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    files = sorted(path for path in visible if path.is_symlink() or not path.is_dir())
    media = [path for path in files if path.suffix.lower() in IMAGES + SOUNDS]
    if not media:
        raise TinyccError(f"{folder} holds no images or sound files; tinycc reads {' '.join(IMAGES + SOUNDS)}")
    loose = [path for path in media if path.parent == folder]
    if 0 < len(loose) < len(media):
        raise TinyccError(f"{loose[0]} is in no class's folder; move it into one, or away")
    _check_all_are_read([path for path in files if loose or path.parent != folder], is_sound(media[0]))
    classes = [] if loose else [path.relative_to(folder).parts[0] for path in media]
    if classes and SPLITS.issuperset(map(str.lower, classes)):
        raise TinyccError(f"the folders in {folder} are not classes; give one of them, such as {folder / classes[0]}")
    return media, np.array(classes) if classes else None


def is_sound(path: Path) -> bool:
    return path.suffix.lower() in SOUNDS


def _check_all_are_read(files: list[Path], are_sounds: bool) -> None:
    kind, suffixes, usual = ("a sound", SOUNDS, "WAV") if are_sounds else ("an image", IMAGES, "PNG")
    for path in files:
        if (path.suffix or path.name).lower() not in suffixes + NOTES:
            raise TinyccError(f"{path} is not {kind} file that tinycc reads; save it as {usual}, or move it away")


def read_image(path: Path, port: Value) -> Array:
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
    Image.init()
    formats = [name for name in IMAGE_FORMATS if name in Image.OPEN]  # An older Pillow lacks some.
    try:
        # Pillow warns of odd metadata, and of sizes that are refused here anyway.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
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
