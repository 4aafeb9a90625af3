"""Picture files, and the inputs that take pictures."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGES = (
    *(".avif", ".bmp", ".dib", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".tga", ".tif", ".tiff", ".webp"),
)
IMAGE_FORMATS = ("AVIF", "BMP", "DIB", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "QOI", "TIFF", "WEBP", "TGA")
"""Pillow knows many more, whatever a file's name says, and runs other programs for some."""
MOST_PIXELS = 64 << 20
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class PictureShape(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool

    @classmethod
    def of(cls, port: Value, given: object) -> "PictureShape":
        """`given` is the picture, for the error if the input takes none."""
        lengths = [length for length in port.type.shape if length > 1]
        channels_first = len(lengths) == 3 and lengths[2] not in MODES
        if channels_first:
            lengths = [*lengths[1:], lengths[0]]
        elif len(lengths) == 2:
            lengths.append(1)
        if len(lengths) != 3 or lengths[2] not in MODES:
            raise TinyccError(
                f"{given} is an image, and input {port.name!r}, a {port.type}, is not; give arrays instead"
            )
        return cls(lengths[0], lengths[1], lengths[2], channels_first)

    def in_order(self, pixels: Array) -> Array:
        """From [height, width, channels]."""
        return pixels.transpose(2, 0, 1) if self.channels_first else pixels


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in IMAGES


def open_picture(path: Path, channels: int = 3) -> "Image":
    """Upright, with a byte for each channel."""
    from PIL import Image, ImageOps

    Image.init()
    formats = [name for name in IMAGE_FORMATS if name in Image.OPEN]  # An older Pillow lacks some.
    try:
        # Pillow warns of odd metadata, and of sizes that are refused here anyway.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
            if image.width * image.height > MOST_PIXELS:
                raise TinyccError(f"the number of pixels in {path} is past tinycc's limit, {MOST_PIXELS:,}; shrink it")
            ImageOps.exif_transpose(image, in_place=True)
            return _in_bytes(image).convert(MODES[channels])
    except MemoryError:  # Pillow asks for as much as a damaged length says.
        raise TinyccError(f"the image {path} is damaged; remove it, or save it again") from None
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise TinyccError(f"cannot read the image {path}: {error}; remove it, or save it again") from None


def read_image(path: Path, port: Value) -> Array:
    """From 0 to 255, scaled to the port's height and width without cropping, with its channels last or first."""
    from PIL.Image import Resampling

    shape = PictureShape.of(port, path)
    pixels = open_picture(path, shape.channels).resize((shape.width, shape.height), Resampling.BILINEAR)
    return shape.in_order(np.asarray(pixels).reshape(shape[:3]))


def _in_bytes(image: "Image") -> "Image":
    """Pillow's own conversion would clip deeper pixels at 255."""
    from PIL.Image import fromarray

    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits, so their range is unknown")
    return image
