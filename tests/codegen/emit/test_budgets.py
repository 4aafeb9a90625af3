"""What is said to fit does fit, once it is linked."""

import re

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.codegen.emit.test_fallbacks import int8_then_float
from tests.codegen.emit.test_firmware_memory import history, listener
from tests.small_models import classifier, run
from tinycc.compiler.types import DType
from tinycc.targets.xtensa.toolchain import COMPILE

GCC, CLANG = ("arm-none-eabi-gcc", "-mthumb"), ("clang-22", "--target=arm-none-eabi", "-ffreestanding")
M7 = ("-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard")
XTENSA_HEADERS = tuple(flag for flag in COMPILE if flag.startswith("-I"))
"""They serve any build with no C library."""
COMPILERS = {
    "cortex-m7": [(*GCC, *M7, "-O2"), (*CLANG, *XTENSA_HEADERS, *M7, "-O2"), (*GCC, "-mcpu=cortex-m0plus", "-Os")],
    "esp32": [(*COMPILE, "-O2"), (*COMPILE, "-O2", "-DNET_TUNED=0")],
}


def flash_taken(folder, compiler):
    """With nothing dropped by a linker."""
    run(folder, *compiler, "-c", *folder.glob("*.c"))
    listing = run(folder, "size", "-A", *folder.glob("*.o"))
    return sum(map(int, re.findall(r"(?m)^\.(?:text|literal|rodata|data|ARM\.exidx)\S* +(\d+)", listing)))


@pytest.mark.parametrize("target", COMPILERS)
@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (classifier(DType.FLOAT32), {"weights_blob": True, "yielding": True}),
        (strategies.network(np.random.default_rng(3), blocks=4, shape=(1, 16, 12, 4)), {"optimize": "ram"}),
        (int8_then_float(kept=0.1, width=128), {}),
        (listener(), {"audio": "kws-8khz", "audio_rate": 16000}),
        (history(), {}),
    ],
)
def test_no_build_takes_more_flash_than_is_stated(tmp_path, target, graph, options):
    net = tinycc.compile(graph, target, name="net", **options)
    net.write(tmp_path)
    first, *others = (flash_taken(tmp_path, compiler) for compiler in COMPILERS[target])
    assert first <= net.flash_bytes < 3 * first + 3072
    assert max(others) <= net.report["fallback_flash_bytes"]


@pytest.mark.parametrize(
    ("preset", "dtype", "rate"),
    [("mlperf-kws", DType.INT8, None), ("kws-8khz", DType.INT8, 48000), ("kws-8khz", DType.FLOAT32, None)],
)
def test_the_ram_is_the_arena_and_the_audio_state(tmp_path, preset, dtype, rate):
    net = tinycc.compile(listener(preset, dtype), name="net", audio=preset, audio_rate=rate)
    net.write(tmp_path)
    main = 'int main(void) { printf("%zu", sizeof(net_arena_t) + sizeof(net_audio_t)); }'
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "net_audio.h"\n{main}\n')
    run(tmp_path, "gcc", "main.c", "-o", "main")
    assert int(run(tmp_path, tmp_path / "main")) == net.ram_bytes

    tinycc.compile(listener(preset, dtype), audio=preset, audio_rate=rate, ram=net.ram_bytes)
    with pytest.raises(tinycc.BudgetError, match=r"go to the audio features"):
        tinycc.compile(listener(preset, dtype), audio=preset, audio_rate=rate, ram=net.ram_bytes - 1)


def test_a_board_that_runs_code_from_ram_counts_it():
    net = tinycc.compile(classifier(), "teensy41", ram="24K")
    assert net.ram_bytes < net.ram_bytes + net.report["board_code_in_ram_bytes"] <= 24 * 1024
    with pytest.raises(tinycc.BudgetError, match=r"go to code"):
        tinycc.compile(classifier(), "teensy41", ram=net.ram_bytes + 100)


def test_an_esp32_folder_has_the_settings_that_its_time_assumes(tmp_path):
    board = tmp_path / "board.toml"
    board.write_text('chip = "esp32"\nram_kb = 64\nflash_kb = 512\nclock_mhz = 160\nflash_mode = "dio80"\n')
    for target, expected in [("esp32", {"MHZ_240", "QIO", "80M"}), (board, {"MHZ_160", "DIO", "80M"})]:
        text = tinycc.compile(classifier(), target).files["sdkconfig.defaults"].decode()
        assert set(re.findall(r"(?m)^CONFIG_\w+?(?:FREQ|MODE)_(\w+)=y$", text)) == expected
    assert "sdkconfig.defaults" not in tinycc.compile(classifier(), "cortex-m7").files
    board.write_text(board.read_text().replace("dio80", "fast"))
    with pytest.raises(tinycc.TinyccError, match=r"no flash_mode 'fast'.*qio80"):
        tinycc.compile(classifier(), board)
