"""The manual's C, CMake and PlatformIO blocks, read from its pages and built."""

import configparser
import re
from pathlib import Path

import numpy as np
import pytest

import tinycc
from tests.small_models import FIND_TINYCC, classifier, cmake_project, run, save
from tests.support import WARNINGS
from tinycc import audio
from tinycc.codegen.emit.scripts.tinycc_platformio import parse_models
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, Quantization, TensorType

DOCS = Path(__file__).parents[3] / "docs"
IMAGE = np.random.default_rng(0).integers(-128, 128, (1, 12, 8, 3), np.int8)
CLASSIFY = """
#include "board.h"
int main(void) {
    static int8_t features[KWS_INPUT0_BYTES];
    if (setup()) return 1;
    while (board_read(features, sizeof features)) board_write(classify(features), KWS_OUTPUT0_BYTES);
    return 0;
}
"""
LISTEN = """
#include "board.h"
int main(void) {
    int16_t samples[100];
    const int8_t *scores;
    if (setup()) return 1;
    while (board_read(samples, sizeof samples))
        if ((scores = hear(samples, 100))) board_write(scores, KWS_OUTPUT0_BYTES);
    return 0;
}
"""


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"))


def built(folder, text, *models):
    (folder / "main.c").write_text(text)
    return tinycc.build(folder / "main.c", *models, flags=WARNINGS)


@pytest.mark.parametrize(
    ("page", "main"),
    [("c-api.md", CLASSIFY), ("moving-from-tflm.md", CLASSIFY), ("applications.md", "")],
    ids=["c-api", "moving-from-tflm", "applications"],
)
def test_the_usage_example_computes_the_models_outputs(tmp_path, page, main):
    net = tinycc.compile(classifier(), name="kws")
    assert built(tmp_path, blocks(page, "c")[0] + main, net).run(IMAGE.tobytes()).output == net.run(IMAGE).tobytes()


def test_the_two_cores_example_computes_the_models_outputs(tmp_path):
    net = tinycc.compile(classifier(), name="kws", cores=2)
    application = built(tmp_path, blocks("two-cores.md", "c")[0] + CLASSIFY, net)
    assert application.run(IMAGE.tobytes() * 3).output == net.run(IMAGE).tobytes() * 3


def test_two_models_share_an_arena(tmp_path):
    models = [tinycc.compile(classifier(), name="wake"), tinycc.compile(classifier(DType.FLOAT32), name="command")]
    main = (
        "int main(void) { return wake_init(&arena) || command_init(&arena) || sizeof arena != sizeof arena.command; }"
    )
    assert built(tmp_path, blocks("c-api.md", "c")[1] + main, *models).run().output == b""


def test_the_audio_example_gives_scores_once_for_each_new_frame(tmp_path):
    spec, builder = audio.spec("kws-8khz"), Builder()
    x = builder.input("x", TensorType(spec.shape, DType.INT8, Quantization.per_tensor(0.2)))
    net = tinycc.compile(builder.finish(x), name="kws", audio=spec)
    sound = np.random.default_rng(0).integers(-999, 999, spec.clip_samples + 5 * spec.step, np.int16)
    output = built(tmp_path, blocks("audio.md", "c")[0] + LISTEN, net).run(sound.tobytes()).output
    first, *later = np.frombuffer(output, np.int8).reshape(-1, *spec.shape)
    assert len(later) == 5
    assert np.array_equal(first, net.run_audio(sound[: spec.clip_samples]))
    assert np.array_equal(later[-1][:, :-5], first[:, 5:])


def test_the_self_test_example_passes(tmp_path):
    tinycc.compile(classifier(), name="kws", self_test=True).write(tmp_path / "kws")
    (tmp_path / "main.c").write_text(*blocks("golden-tests.md", "c"))
    run(tmp_path, "gcc", *WARNINGS, "-Ikws", *tmp_path.glob("kws/*.c"), "main.c", "-o", "program")
    assert run(tmp_path, tmp_path / "program").endswith("kws: PASS\n")


def test_the_cmake_example_links_two_models(tmp_path):
    (text,) = blocks("build-systems.md", "cmake")
    cmake_project(tmp_path, "add_executable(firmware main.c)\n" + re.sub(r"\.(tflite|keras)", ".tir", text))
    save(classifier(), tmp_path / "models" / "kws.tir")
    save(classifier(DType.FLOAT32), tmp_path / "models" / "motion.tir")
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data" / "motion.npz", x=np.repeat(IMAGE, 4, axis=0) / np.float32(128))
    (tmp_path / "my_board.toml").write_text(*blocks("targets.md", "toml"))
    (tmp_path / "main.c").write_text('#include "motion.h"\n' + blocks("golden-tests.md", "c")[0])
    run(tmp_path, "cmake", "-B", "build", "-G", "Ninja", FIND_TINYCC)
    run(tmp_path, "cmake", "--build", "build")
    assert run(tmp_path, tmp_path / "build" / "firmware").endswith("kws: PASS\n")


def test_the_platformio_example_names_two_models():
    settings = configparser.ConfigParser()
    settings.read_string(*blocks("build-systems.md", "ini"))
    models = parse_models(settings["env:esp32dev"]["custom_tinycc_models"])
    assert {name: words[0] for name, words in models.items()} == {
        "kws": "models/kws.tflite",
        "wake": "models/wake word.onnx",
    }
