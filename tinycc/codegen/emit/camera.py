"""The tables and the sizes of the camera's code, which is templates/camera.c.jinja."""

import numpy as np

from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array
from tinycc.vision import frames
from tinycc.vision.feed import Feed

CODE_BYTES = 400, 1600
"""Likely, and at most."""
PIXEL_OPERATIONS = {"grey": 17, "yuv": 70, "rgb": 48}
"""Of compiled C, for one pixel of the input."""


class CameraCode:
    FROM_565, FROM_YUV, LUMA = frames.FROM_565, frames.FROM_YUV, frames.LUMA

    def __init__(self, feed: Feed, graph: Graph, is_streamed: bool) -> None:
        assert feed.camera
        self.feed, self.camera, shape, type = feed, feed.camera, feed.shape, graph.inputs[0].type
        rows, columns = self.camera.taps(shape.height, shape.width)
        self.tables: dict[str, Array] = {
            "rows": rows.astype(np.uint16),
            "columns": (columns * frames.PIXEL_BYTES[self.camera.format]).astype(np.uint16),
            "levels": feed.stored_levels(type),
        }
        self.state_bytes = round_up(4 * shape.width + type.nbytes // shape.height, 4) + 4 if is_streamed else 0

    @property
    def operations(self) -> int:
        shape, is_yuv = self.feed.shape, self.camera.is_yuv
        is_grey = self.camera.format == "grey" or (is_yuv and shape.channels == 1)
        return shape.height * shape.width * PIXEL_OPERATIONS["grey" if is_grey else "yuv" if is_yuv else "rgb"]
