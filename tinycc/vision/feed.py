"""How pictures become a model's first input: through a camera, or stretched to fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.errors import TinyccError
from tinycc.vision.frames import Camera
from tinycc.vision.pictures import PictureShape, open_picture, read_image

USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127))
RANGE_TOLERANCE = 0.02


class Region(NamedTuple):
    """A centred part of a picture, as shares of its sides."""

    width: float = 1
    height: float = 1


@dataclass(frozen=True, eq=False)
class Feed:
    graph: Graph
    shape: PictureShape
    levels: Array
    """[channel, byte]: the real value that the model takes for it."""
    camera: Camera | None

    @classmethod
    def of(
        cls, graph: Graph, scale: Array | None, offset: Array | None, camera: Camera | None, given: object
    ) -> "Feed":
        """With neither `scale` nor `offset`, bytes span the input's range, if that is one of the usual ones."""
        if not graph.inputs:
            raise TinyccError(f"the model has no input for {given}; leave it out")
        port = graph.inputs[0]
        shape = PictureShape.of(port, given)
        if camera:
            camera.crop(shape.height, shape.width)
            if shape.channels not in (1, 3):
                raise TinyccError(f"a camera gives grey or RGB, and the input is {port.type}; leave out --camera")
        if scale is None and offset is None:
            levels = _spanning(port.type)[None]
        else:
            scales, offsets = (
                np.atleast_1d(np.float32(default) if x is None else x) for x, default in ((scale, 1), (offset, 0))
            )
            if not {len(scales), len(offsets)} <= {1, shape.channels}:
                raise TinyccError(
                    f"--data-scale and --data-offset take one number, or one for each channel of {port.type}"
                )
            levels = np.arange(256, dtype=np.float32) * scales[:, None] + offsets[:, None]
        return cls(graph, shape, levels, camera)

    def stored_levels(self, type: TensorType) -> Array:
        """`levels` as the elements of an input of that type, which compression may have changed."""
        if not (type.quant or type.dtype.is_float or np.array_equal(self.levels.astype(type.dtype.numpy), self.levels)):
            raise TinyccError(
                f"the scaled pixels do not fit the input, a {type}; correct --data-scale and --data-offset"
            )
        return quantize(self.levels, type)

    def of_frame(self, frame: bytes) -> Array:
        """The real input for one of the camera's frames."""
        if not self.camera:
            raise TinyccError("to take a frame, give its format and size with --camera")
        return self._real(self.shape.in_order(self.camera.picture(frame, *self.shape[:3])))

    def frame(self, path: Path) -> bytes:
        """What the camera would give if the picture just filled its view."""
        from PIL import Image, ImageOps

        assert self.camera
        fitted = ImageOps.fit(open_picture(path), (self.camera.width, self.camera.height), Image.Resampling.BILINEAR)
        return self.camera.frame(np.asarray(fitted))

    def of_picture(self, path: Path) -> Array:
        return self.of_frame(self.frame(path)) if self.camera else self._real(read_image(path, self.graph.inputs[0]))

    def seen(self, path: Path) -> Region:
        """The part of a picture that reaches the model."""
        if not (camera := self.camera):
            return Region()
        (width, height), (_, _, down, across) = open_picture(path).size, camera.crop(*self.shape[:2])
        enlarged = max(camera.width / width, camera.height / height)
        return Region(across / (width * enlarged), down / (height * enlarged))

    def _real(self, pixels: Array) -> Array:
        channels = self.shape.in_order(np.arange(len(self.levels)).reshape(1, 1, -1))
        return np.asarray(self.levels[channels, pixels].reshape(self.graph.inputs[0].type.shape))


def _spanning(type: TensorType) -> Array:
    if type.dtype == DType.UINT8 and not type.quant:
        return np.arange(256, dtype=np.float32)
    if type.quant and type.dtype.itemsize == 1:
        levels = dequantize(np.arange(256) + type.dtype.bounds[0], type)
        ends = levels[[0, -1]]
        if any(np.abs(ends - usual).max() <= RANGE_TOLERANCE * np.ptp(usual) for usual in USUAL_RANGES):
            return levels
    raise TinyccError(
        f"it is not known how pixels are scaled for the input, a {type}; give what training did, such as "
        "--data-scale 1/255, or --data-scale 1/127.5 --data-offset -1"
    )
