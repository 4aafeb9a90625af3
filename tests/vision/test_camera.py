import json

import numpy as np
import pytest
from PIL import Image

import tinycc
from tests.support import flags_for
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Pool, Transpose, Window
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.errors import TinyccError
from tinycc.vision.frames import PIXEL_BYTES, Camera

MAIN = """
#include "board.h"
#include "eye_camera.h"
static eye_arena_t arena;
static uint8_t frame[EYE_CAMERA_FRAME_BYTES + 1];
int main(void) {
    eye_init(&arena);
    while (board_read(frame + 1, EYE_CAMERA_FRAME_BYTES)) {
#ifdef EYE_INPUT0_ROWS
        static eye_camera_t camera;
        for (int row = 0; row < EYE_CAMERA_ROWS; row++)
            if (eye_camera_row(&camera, &arena, frame + 1 + row * EYE_CAMERA_ROW_BYTES) != (row == EYE_CAMERA_ROWS - 1))
                return 1;
#else
        eye_camera_frame(&arena, frame + 1);
        eye_run(&arena);
#endif
        board_write(eye_output0(&arena), EYE_OUTPUT0_BYTES);
    }
    return 0;
}
"""
UNIT_RANGE = Quantization((1 / 255,), (-128,))


def echo(channels=3, channels_first=False, quant=UNIT_RANGE):
    """A model that gives back its picture, 6 high and 8 wide, with the channels last."""
    builder, shape = Builder(), (1, channels, 6, 8) if channels_first else (1, 6, 8, channels)
    x = builder.input("x", TensorType(shape, DType.INT8 if quant else DType.FLOAT32, quant))
    x = builder.apply(Transpose((0, 2, 3, 1)), x) if channels_first else x
    return builder.finish(builder.apply(Pool("max", Window()), x))


def assert_c_matches_python(tmp_path, graph, camera, target="host", **options):
    net, spec = tinycc.compile(graph, target, name="eye", camera=camera, **options), Camera.parse(camera)
    size = spec.height * spec.row_bytes
    frames = [np.random.default_rng(0).bytes(size), b"\xff" * size, bytes(size)]
    (tmp_path / "main.c").write_text(MAIN)
    built = tinycc.build(tmp_path / "main.c", net, flags=flags_for(target))
    plain = tinycc.compile(graph, name="eye")
    assert built.run(b"".join(frames)).output == plain.run(np.stack([net.read_frame(x)[0] for x in frames])).tobytes()


@pytest.mark.parametrize("format", PIXEL_BYTES)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_c_gives_pythons_bits(tmp_path, format, channels):
    assert_c_matches_python(tmp_path, echo(channels), f"{format}:34x15", stream_input=channels == 1)


@pytest.mark.parametrize(("target", "size", "streams"), [("esp32", "8x6", True), ("cortex-m7", "10x31", False)])
def test_a_channels_first_float_model_is_scaled_by_channel(tmp_path, target, size, streams):
    scaling = {"data_scale": [1 / 58.4, 1 / 57.1, 1 / 57.4], "data_offset": [-2.1, -2.0, -1.8]}
    graph = echo(channels_first=True, quant=None)
    assert_c_matches_python(tmp_path, graph, f"rgb565:{size}", target, stream_input=streams, **scaling)


@pytest.mark.parametrize("format", PIXEL_BYTES)
def test_the_middle_of_a_photo_keeps_its_colours(tmp_path, format):
    colour = np.array([200, 120, 40])
    photo = np.zeros((60, 160, 3), np.uint8)
    photo[:, 36:124] = colour
    Image.fromarray(photo).save(tmp_path / "photo.png")
    seen = 255 * tinycc.compile(echo(), camera=f"{format}:40x24").read_picture(tmp_path / "photo.png")
    assert np.abs(seen - (colour @ [0.299, 0.587, 0.114] if format == "grey" else colour)).max() < 8


def test_run_and_evaluate_take_pictures(command, tmp_path):
    tinycc.compile(echo(quant=None)).save_ir(tmp_path / "eye.tir")
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (50, 40), (255, 0, 51)).save(tmp_path / "photos" / "red.png")
    assert "--data-scale 1/255" in command("run", "eye.tir", "-i", "photos/red.png", fails=True)
    command("run", "eye.tir", "-i", "photos/red.png", "--data-scale", "1/255", "-o", "y.npy")
    assert np.allclose(np.load(tmp_path / "y.npy"), [1, 0, 0.2])
    options = "--camera", "grey:16x12", "--data-scale", "1/255", "--json"
    assert json.loads(command("evaluate", "eye.tir", "--data", "photos", *options))["drift"]["samples"] == 1


def test_the_summary_and_the_budget_count_the_camera():
    whole, rows = (tinycc.compile(echo(), "esp32", camera="yuv422:32x24", stream_input=x) for x in (False, True))
    assert "camera yuyv:32x24, its middle 32x24, with 0-255 as 0 to 1; about" in str(whole)
    assert rows.ram_bytes == rows.report["arena_bytes"] + 8 * (4 + 3) + 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"camera": "rgb565"}, "such as rgb565:320x240"),
        ({"camera": "jpeg:320x240"}, "no camera format 'jpeg'"),
        ({"camera": "yuyv:33x20"}, "width must be even"),
        ({"camera": "grey:4x4"}, "more than a frame"),
        ({"camera": "grey:0x4"}, "from 1 to"),
        ({"camera": "grey:16x16", "hop": 1}, "leave out --hop"),
        ({"camera": "grey:16x16", "data_scale": [1, 2]}, "one for each channel"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(TinyccError, match=cause):
        tinycc.compile(echo(), **options)
