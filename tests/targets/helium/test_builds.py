"""The compilers and flags that firmware is built with."""

import re

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.small_models import run
from tests.support import WARNINGS
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType, TensorType
from tinycc.data.samples import random_samples
from tinycc.targets.toolchain import call
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code

GCC = ["arm-none-eabi-gcc", "-mthumb", "-O2", *WARNINGS]
HARD = ["-mcpu=cortex-m55", "-mfloat-abi=hard"]


@pytest.fixture(scope="module")
def net():
    """Integer layers of most kinds, and then a float one."""
    random, builder = np.random.default_rng(1), Builder()
    same = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}
    x = builder.input("x", TensorType((1, 12, 12, 3), DType.INT8, make.quantization(random)))
    x = make.add_conv(builder, random, x, channels=18, **same)
    x = make.add_binary(
        builder, random, x, make.add_depthwise(builder, random, x, **same | {"size": (5, 5), "pads": ((2, 2), (2, 2))})
    )
    x = make.add_pool(builder, random, x, kind="max", size=(2, 2), strides=(2, 2), pads=((0, 0), (0, 0)))
    x = make.add_dense(builder, random, make.add_mean(builder, random, x), channels=40)
    x = builder.apply(Elementwise("convert"), x, dtype=DType.FLOAT32, quant=None)
    return tinycc.compile(builder.finish(make.add_dense(builder, random, x, channels=50)), "cortex-m55", name="net")


@pytest.fixture(scope="module")
def folder(net, tmp_path_factory):
    return net.write(tmp_path_factory.mktemp("helium"))


def vector_instructions(folder, *compiler):
    """Those of the assembly routines, as they come back from their bytes."""
    call([*compiler, "-c", "net_kernels.c"], folder)
    listing = call(["llvm-objdump-22", "-d", "--no-show-raw-insn", "--mcpu=cortex-m55", "net_kernels.o"], folder)
    routines = re.findall(r"<(\w+_asm\d*)>:\n(.*?)(?=\n\n|\Z)", listing, re.DOTALL)
    return {name: re.findall(r"\t(v\w+\S*\t.*q\d.*|<unknown>)", body) for name, body in routines}


def has(instructions, mnemonic):
    return any(line.startswith(mnemonic) for lines in instructions.values() for line in lines)


def test_gcc_and_clang_encode_the_same_instructions(folder):
    headers = re.findall(r"(\S+)/string.h", call([*GCC, "-M", "net_kernels.c"], folder))[0]
    clang = ["clang-22", "--target=arm-none-eabi", "-isystem", headers, "-O2", *WARNINGS]
    found = vector_instructions(folder, *GCC, *HARD)
    assert has(found, "vmlav") and has(found, "vfma") and not has(found, "<unknown>")
    assert found == vector_instructions(folder, *clang, "-mcpu=cortex-m85", "-mfloat-abi=hard")
    call([*clang, *HARD, "-flto", "-c", "net_kernels.c"], folder)


@pytest.mark.parametrize(
    ("flags", "integers", "floats"),
    [
        ([*HARD, "-mfpu=fpv5-d16"], True, True),  # as STM32CubeMX writes them
        (["-mcpu=cortex-m55+nomve.fp", "-mfloat-abi=hard"], True, False),
        (["-mcpu=cortex-m55+nofp", "-mfloat-abi=softfp"], True, False),
        (["-mcpu=cortex-m55+nomve", "-mfloat-abi=hard"], False, False),
    ],
)
def test_a_build_gets_the_kernels_that_it_can_run(folder, flags, integers, floats):
    found = vector_instructions(folder, *GCC, *flags)
    assert found and (has(found, "vmlav"), has(found, "vfma")) == (integers, floats)


def test_the_dsp_kernels_stand_in_within_the_same_memory(net):
    firmware = Firmware(net.sources, Mode.TRACE, ("-O2", "-mfloat-abi=soft", *WARNINGS))
    assert check_generated_code(firmware, random_samples(net.graph.inputs, 2)).passed


def test_a_build_without_the_fpu_names_zephyrs_setting(folder):
    """Zephyr chooses the flags itself, and these are its default."""
    assert "CONFIG_FPU=y" in run(folder, *GCC, "-mcpu=cortex-m55", "-fsyntax-only", "net.c")
