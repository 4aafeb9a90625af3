"""A picture with a detector's boxes on it."""

import io
from collections.abc import Sequence
from pathlib import Path

from tinycc.vision.boxes import Box
from tinycc.vision.feed import Region
from tinycc.vision.pictures import open_picture

DRAWN_SUFFIXES = (".png", ".jpg", ".jpeg")
COLOURS = ("#ff3b30", "#34c759", "#0a84ff", "#ffcc00", "#af52de", "#00c7be")


def drawn(picture: Path, seen: Region, boxes: Sequence[Box], names: Sequence[str], suffix: str) -> bytes:
    """As a file with that suffix."""
    from PIL import Image, ImageDraw

    image = open_picture(picture)
    canvas, across, down = ImageDraw.Draw(image), image.width * seen.width, image.height * seen.height
    thickness = max(min(image.size) // 200, 1)
    for box, name in zip(boxes, names, strict=True):
        x, y = image.width / 2 + (box.x - 0.5) * across, image.height / 2 + (box.y - 0.5) * down
        left, top, colour = x - box.width * across / 2, y - box.height * down / 2, COLOURS[box.label % len(COLOURS)]
        canvas.rectangle((left, top, 2 * x - left, 2 * y - top), outline=colour, width=thickness)
        corner = max(left, 0) + 2 * thickness, max(top, 0) + thickness
        canvas.text(corner, f"{name} {box.score:.2f}", colour, font_size=8 + 4 * thickness)
    file = io.BytesIO()
    image.save(file, Image.registered_extensions()[suffix.lower()])
    return file.getvalue()
