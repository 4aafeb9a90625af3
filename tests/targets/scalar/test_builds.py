"""The output under the compilers and flags that firmware is built with."""

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.small_models import run
from tests.support import WARNINGS, assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType

ARM, RISCV = "arm-none-eabi-gcc -mthumb", "riscv64-unknown-elf-gcc --specs=picolibc.specs"
CLANG = "clang-22 -isystem /usr/lib/picolibc/riscv64-unknown-elf/include"


def network():
    """It has every kind of routine."""
    random, builder = np.random.default_rng(0), Builder()
    same = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1)), "style": "normal"}
    x = builder.input("x", TensorType((1, 8, 8, 4), DType.INT8, make.quantization(random)))
    x = make.add_conv(builder, random, x, channels=16, **same)
    x = make.add_binary(builder, random, x, make.add_depthwise(builder, random, x, **same))
    return builder.finish(make.add_dense(builder, random, builder.reshape(x, (1, x.type.size)), channels=32))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    targets = ("cortex-m0plus", "esp32c3")
    return {x: tinycc.compile(network(), x, name="net").write(tmp_path_factory.mktemp("net")) for x in targets}


@pytest.mark.parametrize(
    ("target", "compiler", "cause"),
    [
        ("cortex-m0plus", f"{ARM} -mcpu=cortex-m0", ""),
        ("cortex-m0plus", f"{ARM} -mcpu=cortex-m23 -x c++", ""),
        ("cortex-m0plus", f"{ARM} -mcpu=cortex-m33+nodsp", ""),
        ("cortex-m0plus", f"{CLANG} --target=thumbv6m-none-eabi", ""),
        ("cortex-m0plus", f"{ARM} -mcpu=cortex-a7", "not a Cortex-M"),
        ("esp32c3", f"{RISCV} -march=rv32imac_zba_zbb -mabi=ilp32", ""),
        ("esp32c3", f"{CLANG} --target=riscv32-none-elf -march=rv32imc", ""),
        ("esp32c3", f"{RISCV} -march=rv32ic -mabi=ilp32", "no multiplier"),
        ("esp32c3", f"{RISCV} -march=rv32emc -mabi=ilp32e", "only 16 registers"),
        ("esp32c3", RISCV, "not a 32-bit RISC-V"),
    ],
)
def test_a_build_gets_the_kernels_or_the_reason_why_not(folders, target, compiler, cause):
    folder, command = folders[target], compiler.split()
    run(folder, *command, *WARNINGS, "-c", "net_kernels.c", "-o", "kernels.o")
    assert (b"net_lane_tiles_asm" in (folder / "kernels.o").read_bytes()) == (not cause)
    assert cause in run(folder, *command, "-E", "-dM", "net_config.h")


@pytest.mark.parametrize(
    ("target", "flags", "options"),
    [
        ("cortex-m0plus", ["-Os", "-flto"], {"cores": 2}),
        ("cortex-m3", ["-O0"], {"optimize": "ram"}),
        ("rp2350-riscv", ["-Os", "-flto"], {"cores": 2, "weights_in_ram": "8K"}),
        ("esp32p4", ["-O0"], {"weights_in_ram": "8K"}),
    ],
)
def test_other_chips_flags_and_options(target, flags, options):
    assert_matches(network(), target, flags=(*WARNINGS, *flags), **options)


def test_an_esp_idf_component_names_the_chips_clock_and_flash():
    settings = tinycc.compile(network(), "xiao-esp32c3").files["sdkconfig.defaults"].decode()
    assert "CONFIG_ESP_DEFAULT_CPU_FREQ_MHZ_160=y" in settings and "CONFIG_ESPTOOLPY_FLASHMODE_QIO=y" in settings
