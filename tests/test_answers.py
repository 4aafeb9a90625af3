from pathlib import Path

import numpy as np
import pytest

import tinycc
from tests.support import flags_for
from tinycc.errors import TinyccError

SHAPES = Path(__file__).parents[1] / "examples" / "shapes" / "shapes.tflite"
AWKWARD = ['a "b" */ c', "??/\\", "über\n7", "Red Ring"]


def test_labels_stay_text_and_the_top_class_is_the_outputs(tmp_path):
    net = tinycc.compile(SHAPES, labels=AWKWARD)
    (tmp_path / "main.c").write_text("""
        #include <string.h>
        #include "board.h"
        #include "shapes.h"
        static shapes_arena_t arena;
        int main(void) {
            shapes_init(&arena);
            board_read(shapes_input0(&arena), SHAPES_INPUT0_BYTES);
            shapes_run(&arena);
            for (int i = -1; i <= SHAPES_CLASSES; i++) board_write(shapes_label(i), strlen(shapes_label(i)) + 1);
            const char numbers[] = {(char)shapes_top_class(&arena), SHAPES_CLASS_RED_RING};
            board_write(numbers, 2);
            return 0;
        }""")
    picture = np.random.default_rng(0).integers(-128, 128, (24, 24), np.int8)
    output = tinycc.build(tmp_path / "main.c", net, flags=flags_for("host")).run(picture.tobytes()).output
    assert output == "\0".join(["", *AWKWARD, "", ""]).encode() + bytes([net.run(picture).argmax(), 3])


def test_the_datas_classes_name_the_outputs():
    data = np.random.default_rng(0).random((4, 24, 24, 1)), np.array(["d", "c", "b", "a"])
    assert tinycc.compile(SHAPES, data=data).report["labels"] == ["a", "b", "c", "d"]


@pytest.mark.parametrize(("text", "cause"), [(b"a\nb\n", "names 2 classes"), ("a\nb".encode("utf-16"), "not UTF-8")])
def test_a_file_that_does_not_fit_is_refused(tmp_path, text, cause):
    (tmp_path / "labels.txt").write_bytes(text)
    with pytest.raises(TinyccError, match=cause):
        tinycc.compile(SHAPES, labels=tmp_path / "labels.txt")
