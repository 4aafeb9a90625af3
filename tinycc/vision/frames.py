"""A camera's frames: their formats, and the small picture that a model sees of one."""

import re
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

PIXEL_BYTES = {"rgb565be": 2, "rgb565le": 2, "yuyv": 2, "uyvy": 2, "rgb888": 3, "bgr888": 3, "grey": 1}
ALIASES = {"rgb565": "rgb565be", "yuv422": "yuyv", "gray": "grey", "grayscale": "grey"}
LONGEST_SIDE = 8192

LUMA = (77, 150, 29)
"""Of red, green and blue, in 256ths."""
FROM_YUV = ((0, 359), (-88, -183), (454, 0))
"""What U and V add to the luma for red, green and blue, in 256ths: full-range BT.601, as in JPEG."""
FROM_565 = (527, 259, 527)
"""In 256ths, what takes the sum of four 5-bit or 6-bit samples to a byte."""


@dataclass(frozen=True)
class Camera:
    format: str
    width: int
    height: int

    @classmethod
    def parse(cls, text: str) -> "Camera":
        match = re.fullmatch(r"(\w+):(\d{1,9})x(\d{1,9})", text.strip().lower())
        if not match:
            raise TinyccError(f"--camera takes a format and a size, such as rgb565:320x240, not {text!r}")
        camera = cls(ALIASES.get(match[1], match[1]), int(match[2]), int(match[3]))
        if camera.format not in PIXEL_BYTES:
            raise TinyccError(f"there is no camera format {match[1]!r}; choose from {', '.join(PIXEL_BYTES)}")
        if not 0 < min(camera.width, camera.height) <= max(camera.width, camera.height) <= LONGEST_SIDE:
            raise TinyccError(f"a frame's sides must be from 1 to {LONGEST_SIDE:,} pixels; correct --camera")
        if camera.is_yuv and camera.width % 2:
            raise TinyccError("two pixels share their colour in YUV422, so the width must be even; correct --camera")
        return camera

    def __str__(self) -> str:
        return f"{self.format}:{self.width}x{self.height}"

    @property
    def is_yuv(self) -> bool:
        return self.format in ("yuyv", "uyvy")

    @property
    def row_bytes(self) -> int:
        return self.width * PIXEL_BYTES[self.format]

    def crop(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The top, left, height and width of the largest centred part that has the shape of such a picture."""
        if height > self.height or width > self.width:
            raise TinyccError(f"the model takes {width}x{height} pixels, more than a frame of {self} has; enlarge that")
        down, across = min(self.height, self.width * height // width), min(self.width, self.height * width // height)
        return (self.height - down) // 2, (self.width - across) // 2, down, across

    def taps(self, height: int, width: int) -> tuple[Array, Array]:
        """For each line and each column of the picture, the two of the frame at a quarter and three quarters of it."""
        top, left, down, across = self.crop(height, width)
        rows, columns = ((2 * np.arange(2 * n) + 1) * span // (4 * n) for n, span in ((height, down), (width, across)))
        return (top + rows).reshape(-1, 2), (left + columns).reshape(-1, 2)

    def picture(self, frame: bytes, height: int, width: int, channels: int) -> Array:
        """Grey or RGB bytes, with the channels last. Each pixel is the mean of four of the frame's."""
        if len(frame) != self.height * self.row_bytes:
            raise TinyccError(f"a frame of {self} has {self.height * self.row_bytes:,} bytes, not {len(frame):,}")
        rows, columns = self.taps(height, width)
        sums = self._samples(frame)[rows][:, :, columns].sum(axis=(1, 3))
        levels = (sums * FROM_565 + 128) >> 8 if self.format.startswith("rgb565") else (sums + 2) >> 2
        if self.format == "grey" or (self.is_yuv and channels == 1):
            levels = levels[..., :1].repeat(channels, axis=2)
        elif self.is_yuv:
            levels = np.clip(levels[..., :1] + (((levels[..., 1:] - 128) @ np.transpose(FROM_YUV) + 128) >> 8), 0, 255)
        elif channels == 1:
            levels = ((levels @ LUMA + 128) >> 8)[..., None]
        return np.asarray(levels, np.uint8)

    def frame(self, rgb: Array) -> bytes:
        """What the camera would give for RGB bytes of its own size."""
        from PIL.Image import fromarray

        if self.format in ("rgb888", "bgr888"):
            return (rgb if self.format == "rgb888" else rgb[..., ::-1]).tobytes()
        if self.format.startswith("rgb565"):
            return np.asarray(((rgb >> (3, 2, 3)) << (11, 5, 0)).sum(axis=2), self._halfword).tobytes()
        yuv = np.asarray(fromarray(rgb).convert("YCbCr"))
        if self.format == "grey":
            return yuv[..., 0].tobytes()
        pairs = np.stack([yuv[..., 0], yuv[:, ::2, 1:].reshape(self.height, -1)], axis=2)
        return (pairs if self.format == "yuyv" else pairs[..., ::-1]).tobytes()

    @property
    def _halfword(self) -> str:
        return ">u2" if self.format == "rgb565be" else "<u2"

    def _samples(self, frame: bytes) -> Array:
        """[height, width, channel], as RGB, YUV or grey."""
        if self.format.startswith("rgb565"):
            packed = np.frombuffer(frame, self._halfword).reshape(self.height, -1, 1).astype(np.int32)
            return np.asarray((packed >> (11, 5, 0)) & (31, 63, 31))
        pixels = np.frombuffer(frame, np.uint8).reshape(self.height, self.width, -1).astype(np.int32)
        pixels = pixels[..., ::-1] if self.format in ("bgr888", "uyvy") else pixels
        if self.is_yuv:
            return np.concatenate([pixels[..., :1], pixels[..., 1].reshape(self.height, -1, 2).repeat(2, 1)], axis=2)
        return pixels
