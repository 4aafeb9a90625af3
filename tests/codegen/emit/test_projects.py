"""The projects for a first board, run on this machine with stand-ins for the few calls of each SDK."""

import re

import pytest

import tinycc
from tests.small_models import TINYCC, classifier, run, save
from tests.support import WARNINGS

CLOCK = "#include <stdint.h>\nstatic inline uint32_t tick(void) { static uint32_t now; return now += 10; }\n"
ESP_IDF = {
    "esp_cpu.h": f"{CLOCK}#define esp_cpu_get_cycle_count tick\n#define esp_cpu_get_core_id() 0\n",
    "start.c": "void app_main(void);\nint main(void) { app_main(); }\n",
}
PICO = {
    "hardware/clocks.h": "#define clock_get_hz(clock) 1000000\n",
    "pico/stdlib.h": f"""{CLOCK}#include <stdlib.h>
#define time_us_32 tick
#define stdio_init_all()
#define sleep_ms(time) exit(0)
""",
}
ARDUINO = {
    "start.cpp": f"""{CLOCK}#include <stdio.h>
#define F_CPU 1000000
#define micros tick
static void delay(int) {{}}
static struct {{ void begin(int) {{}} void print(const char *text) {{ fputs(text, stdout); }} }} Serial;
#include "../first/first.ino"
int main() {{ setup(), loop(); }}
"""
}


@pytest.mark.parametrize(
    ("system", "sdk", "options"),
    [("esp-idf", ESP_IDF, ["--ram", "400", "--slow-ram", "8K"]), ("pico", PICO, []), ("Arduino", ARDUINO, [])],
)
def test_a_project_passes_and_times_each_layer(tmp_path, system, sdk, options):
    model = save(classifier(), tmp_path / "kws.tir")
    run(tmp_path, TINYCC, "script", system, model, "-t", "esp32", "-o", "first", *options)
    for file, text in sdk.items():
        (path := tmp_path / "sdk" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (header,) = tmp_path.rglob("kws.h")
    sources = [*tmp_path.rglob("*.c"), *tmp_path.rglob("*.cpp")]
    run(tmp_path, "gcc", *WARNINGS, "-Isdk", f"-I{header.parent}", *sources, "-o", "program")
    printed = run(tmp_path, tmp_path / "program")
    assert "kws: kernels: plain C, because the processor is not an Xtensa\n" in printed and "kws: PASS\n" in printed
    *layers, (last, total, _) = re.findall(r"(?m)^[ \d]{5}  (\w+) +(\d+) +(\d+)$", printed)
    assert [operation for operation, *_ in layers] == ["conv", "conv", "conv", "mean_reduce", "dense"]
    assert all(int(measured) >= 10 and int(modelled) > 0 for _, measured, modelled in layers)
    assert (last, int(total)) == ("all", sum(int(measured) for _, measured, _ in layers))


def test_the_partition_holds_the_model_and_the_flash_holds_the_partition(tmp_path):
    net = tinycc.compile(classifier(), "esp32s3")
    net.write_project("esp-idf", tmp_path)
    start, size = (int(x, 16) for x in (tmp_path / "partitions.csv").read_text().split(", ")[-2:])
    settings = (tmp_path / "sdkconfig.defaults").read_text()
    assert net.flash_bytes < size and start + size <= int(re.search(r"FLASHSIZE_(\d+)MB", settings)[1]) << 20
    assert 'CONFIG_IDF_TARGET="esp32s3"' in settings


@pytest.mark.parametrize(("board", "is_octal"), [("esp32-s3-eye", True), ("xiao-esp32s3", True), ("esp32-cam", False)])
def test_psram_is_started_as_the_board_wires_it(tmp_path, board, is_octal):
    tinycc.compile(classifier(), board, ram=400).write_project("esp-idf", tmp_path)
    settings = (tmp_path / "sdkconfig.defaults").read_text().splitlines()
    assert "CONFIG_SPIRAM=y" in settings and ("CONFIG_SPIRAM_MODE_OCT=y" in settings) == is_octal


@pytest.mark.parametrize(
    ("target", "flags", "seen"),
    [
        ("pico", [], "pico/"),
        ("pico2", [], "pico2/"),
        ("rp2350-riscv", [], "pico2/rp2350-riscv"),
        ("rp2040", ["-DPICO_BOARD=pico_w"], "pico_w/"),
    ],
)
def test_the_pico_sdk_is_told_of_the_targets_board(tmp_path, monkeypatch, target, flags, seen):
    tinycc.compile(classifier(), target).write_project("pico", tmp_path / "first")
    (sdk := tmp_path / "external").mkdir()
    (sdk / "pico_sdk_import.cmake").write_text('message(FATAL_ERROR "<${PICO_BOARD}/${PICO_PLATFORM}>")')
    monkeypatch.setenv("PICO_SDK_PATH", str(tmp_path))
    assert f"<{seen}>" in run(tmp_path / "first", "cmake", "-B", "build", *flags, status=1)


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [("esp-idf", {}, "give an ESP32"), ("pico", {"weights_blob": True}, "leave out"), ("bazel", {}, "projects for")],
)
def test_a_project_that_could_not_work_is_refused(tmp_path, system, options, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        tinycc.compile(classifier(), "cortex-m4", **options).write_project(system, tmp_path / "project")
    assert not (tmp_path / "project").exists()
