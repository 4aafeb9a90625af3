"""The output folder and tinycc_add_model, under the real CMake."""

from pathlib import Path

import pytest
from PIL import Image

import tinycc
from tests.small_models import (
    AWKWARD,
    CMAKE_START,
    FIND_TINYCC,
    classifier,
    cmake_project,
    run,
    save,
    with_changed_weight,
)
from tinycc.compiler.types import DType
from tinycc.targets.cortex_m.toolchain import BOARD
from tinycc.targets.qemu import FOLDER
from tinycc.targets.toolchain import BOARD_HEADERS

CORTEX_M7 = """
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m7 -mthumb -mfpu=fpv5-d16 -mfloat-abi=hard -O2 -Wall -Wextra -Werror")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)
"""
TWO_MODELS = f"""
tinycc_add_model(kws MODEL "models/wörds $1 \\${{x}}.tir" TARGET cortex-m7 SELF_TEST)
tinycc_add_model(motion MODEL models/motion.tir TARGET board.toml OPTIONS --optimize ram --self-test-from=motion.golden)
add_executable(firmware main.c "{BOARD}/board.c" "{FOLDER}/semihosting.c")
target_include_directories(firmware PRIVATE "{BOARD_HEADERS}" "{FOLDER}")
target_link_options(firmware PRIVATE -nostartfiles --specs=rdimon.specs -Wl,--defsym=large_memory=0x60000000
                    -Wl,--defsym=code_start=0,--defsym=end=0x20000000,--defsym=stack_top=0x20400000
                    "-T{BOARD}/board.ld")
target_link_libraries(firmware PRIVATE kws motion)
"""
MAIN = """
#include "kws_self_test.h"
#include "motion_self_test.h"
static union { kws_arena_t kws; motion_arena_t motion; } arena;
int main(void) { return kws_self_test(&arena) | motion_self_test(&arena); }
"""
QEMU = ["qemu-system-arm", "-M", "mps2-an500", "-display", "none", "-nic", "none", "-semihosting", "-kernel"]


def compiled(folder):
    """The models and C files that a build compiles."""
    lines = run(folder, "cmake", "--build", "build").splitlines()
    return {Path(line.split()[-1]).stem for line in lines if "Building C" in line or "tinycc: compiling" in line}


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_two_models_pass_their_self_tests_on_cortex_m7_and_rebuild_only_when_changed(tmp_path, generator):
    folder = cmake_project(tmp_path / "my firmwäre", TWO_MODELS)
    save(classifier(names=(AWKWARD, "b", "c", "d", AWKWARD)), folder / "models" / "wörds $1 ${x}.tir")
    motion = save(classifier(DType.FLOAT32), folder / "models" / "motion.tir")
    tinycc.golden_record(motion, folder / "motion.golden")
    (folder / "board.toml").write_text('chip = "cortex-m7"\nram_kb = 64\nflash_kb = 256\n')
    (folder / "arm.cmake").write_text(CORTEX_M7)
    (folder / "main.c").write_text(MAIN)
    run(folder, "cmake", "-B", "build", "-G", generator, f"-DCMAKE_TOOLCHAIN_FILE={folder}/arm.cmake", FIND_TINYCC)
    assert {"kws.c", "motion.c", "main.c"} <= compiled(folder)
    printed = run(folder, *QEMU, "build/firmware")
    assert "kws: PASS" in printed
    assert "motion: PASS" in printed

    assert compiled(folder) == set()
    motion.touch()
    assert compiled(folder) == set()
    (folder / "board.toml").write_text('chip = "cortex-m7"\nram_kb = 64\nflash_kb = 512\n')
    assert compiled(folder) == {"motion"}

    save(with_changed_weight(classifier(DType.FLOAT32), "stem"), motion)
    assert compiled(folder) == {"motion", "motion_weights.c"}
    printed = run(folder, *QEMU, "build/firmware", status=1)
    assert "kws: PASS" in printed
    assert "motion: FAIL" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("MODEL net.tir", "usage: tinycc_add_model"),
        ("MODEL my net.tir TARGET host", "usage: tinycc_add_model"),
        ('MODEL "a;b.tir" TARGET host', "semicolon"),
        ('MODEL net.tir TARGET host OPTIONS --self-test-from "a;b"', "semicolon"),
        ('MODEL "a[.tir" TARGET host', "bracket"),
        ("MODEL net.tir TARGET host OPTIONS --calibration .", "holds the build itself"),
        ("MODEL absent.tir TARGET host", "there is no file"),
        ("MODEL net.tir TARGET z80", "there is no target 'z80'"),
    ],
)
def test_mistakes_stop_the_configuration_with_their_cause(tmp_path, arguments, message):
    cmake_project(tmp_path, "")
    (tmp_path / "CMakeLists.txt").write_text(
        CMAKE_START.replace(" C)", " NONE)") + f"tinycc_add_model(net {arguments})"
    )
    save(classifier(), tmp_path / "net.tir")
    assert message in " ".join(run(tmp_path, "cmake", "-B", "build", FIND_TINYCC, status=1).split())


def test_a_folder_in_the_options_and_external_weights_are_watched(tmp_path):
    body = 'tinycc_add_model(net MODEL net.tir TARGET host OPTIONS --quantize int8 --calibration "data [v2]")'
    cmake_project(tmp_path, body)
    save(classifier(DType.FLOAT32), tmp_path / "net.tir")
    (tmp_path / "net.tir.data").write_text("old")
    (pictures := tmp_path / "data [v2]").mkdir()
    Image.new("RGB", (8, 12), "red").save(pictures / "a.png")
    run(tmp_path, "cmake", "-B", "build", "-G", "Ninja", FIND_TINYCC)
    reconfigure = ["cmake", "--build", "build", "--target", "build.ninja"]
    assert "tinycc: compiling" not in run(tmp_path, *reconfigure)
    Image.new("RGB", (8, 12), "blue").save(pictures / "b.png")
    assert "tinycc: compiling" in run(tmp_path, *reconfigure)
    (tmp_path / "net.tir.data").write_text("new")
    assert "tinycc: compiling" in run(tmp_path, *reconfigure)


def test_the_folder_builds_alone_as_a_library_of_the_models_name(tmp_path):
    tinycc.compile(classifier(), name="kws").write(tmp_path)
    run(tmp_path, "cmake", "-B", "build", "-G", "Ninja")
    run(tmp_path, "cmake", "--build", "build", "--target", "kws")
    assert " T kws_run" in run(tmp_path, "nm", "build/libkws.a")


def test_it_registers_as_a_component_in_esp_idfs_script_mode(tmp_path):
    tinycc.compile(classifier(), "esp32", name="kws").write(tmp_path / "kws")
    (tmp_path / "expand.cmake").write_text(
        'macro(idf_component_register)\nmessage("${ARGN}")\nendmacro()\n'
        'set(COMPONENT_DIR "${CMAKE_CURRENT_LIST_DIR}/kws")\ninclude("${COMPONENT_DIR}/CMakeLists.txt")\n'
    )
    assert (
        run(tmp_path, "cmake", "-DESP_PLATFORM=1", "-P", "expand.cmake")
        == "SRCS;kws.c;kws_kernels.c;kws_weights.c;INCLUDE_DIRS;.\n"
    )
