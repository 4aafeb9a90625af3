import numpy as np
import pytest

import tinycc
from tests.small_models import classifier, running_sum

TWO_MODELS = """
#include "board.h"
#include "picture.h"
#include "settings.h"
#include "total.h"

static picture_arena_t picture;
static total_arena_t total;
void use_stack(void);

int main(void) {
    if (picture_init(&picture) || total_init(&total)) return 1;
    while (board_read(picture_input0(&picture), PICTURE_INPUT0_BYTES)) {
        board_mark(MARK);
        picture_run(&picture);
        board_mark(-1);
        for (int i = 0; i < 4; i++) total_input0(&total)[i] = picture_output0(&picture)[i];
        total_run(&total);
    }
    board_write(total_output0(&total), TOTAL_OUTPUT0_BYTES);
    use_stack();
    return 0;
}
"""
PADDING = """
static const char constants[EXTRA] = {1};
static volatile char variables[2 * EXTRA];

void use_stack(void) {
    volatile char locals[EXTRA];
    for (int i = 0; i < EXTRA; i++) locals[i] = constants[variables[i]];
}
"""


def source(folder, text, name="main.c"):
    (folder / name).write_text(text, encoding="utf-8-sig")
    return folder / name


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
def test_two_models_run_in_the_users_program_which_is_measured(target, tmp_path):
    (folder := tmp_path / "my äpp $x & (it's)").mkdir()
    source(folder, "#define MARK 7\n", "settings.h")
    files = [source(folder, TWO_MODELS), source(folder, PADDING, "padding.c")]
    picture = tinycc.compile(classifier(), target, name="picture")
    total = tinycc.compile(running_sum(), target, name="total")
    images = np.random.default_rng(0).integers(-128, 128, (3, 12, 8, 3), np.int8)
    small, large = (tinycc.build(files, picture, total, flags=["-O2", f"-DEXTRA={n}"]) for n in (8192, 16384))

    runs = [each.run(images.tobytes(), profile=target != "host") for each in (small, large)]

    expected = 1 + tinycc.compile(classifier()).run(images).sum(axis=0).ravel()
    assert np.frombuffer(runs[0].output, np.float32).tolist() == expected.tolist()
    assert large.flash_bytes - small.flash_bytes == pytest.approx(8192, abs=64)
    assert large.static_ram_bytes - small.static_ram_bytes == pytest.approx(16384, abs=64)
    assert 8192 <= runs[0].stack_bytes < 8192 + 512
    assert 16384 <= runs[1].stack_bytes < 16384 + 512
    if target != "host":
        assert list(runs[0].counts) == [7]
        assert runs[0].counts[7].instructions == pytest.approx(3 * picture.bench().instructions, rel=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int main(void) { return 5; }", "status 5"),
        ("int main(void) {}", "return-type"),
        ("#include <stdlib.h>\nint main(void) { exit(0); }", "before main"),
        ("\nint main(void) { return missing; }", "main.c:2"),
    ],
)
def test_a_program_that_fails_says_why(text, message, tmp_path):
    with pytest.raises(tinycc.ToolError, match=message):
        tinycc.build(source(tmp_path, text), tinycc.compile(running_sum())).run()


def test_each_source_finds_the_header_beside_itself(tmp_path):
    files = []
    for value, text in enumerate(
        ["int main(void) { return VALUE + other() - 1; }", "int other(void) { return VALUE; }"]
    ):
        (folder := tmp_path / str(value)).mkdir()
        source(folder, f"#define VALUE {value}\nint other(void);\n", "settings.h")
        files.append(source(folder, f'#include "settings.h"\n{text}'))
    assert tinycc.build(files, tinycc.compile(running_sum())).run().output == b""


def test_what_cannot_be_one_firmware_is_refused(tmp_path):
    main, net = source(tmp_path, "int main(void) {}"), tinycc.compile(running_sum(), name="a")
    for arguments, message in [
        ([main], "at least one"),
        ([main, net, net], "two models are named"),
        ([main, net, tinycc.compile(running_sum(), "esp32", name="b")], "one target"),
        ([tmp_path / "absent.c", net], "cannot read"),
        ([tmp_path / "main.cpp", net], "not a .c file"),
    ]:
        with pytest.raises(tinycc.TinyccError, match=message):
            tinycc.build(*arguments)
