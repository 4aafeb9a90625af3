import shutil

import pytest

import tinycc
from tests.small_models import classifier
from tests.support import WARNINGS
from tinycc.compiler.types import DType
from tinycc.data.samples import random_samples
from tinycc.targets.xtensa.espressif import OPT_OUT, EspressifToolchain, gcc_for, installed_toolchain
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code

GCC = gcc_for("esp32")


def test_it_is_chosen_when_on_the_path_unless_the_user_opts_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv(OPT_OUT, raising=False)
    assert not isinstance(installed_toolchain("esp32"), EspressifToolchain)
    (tmp_path / GCC).touch(0o755)
    assert installed_toolchain("esp32").missing() == ["gcc"]
    monkeypatch.setenv(OPT_OUT, "1")
    assert "clang-22" in installed_toolchain("esp32").missing()


@pytest.mark.skipif(not shutil.which(GCC), reason=f"needs {GCC}")
@pytest.mark.parametrize("level", ["-O0", "-Og", "-Os", "-O2"])
@pytest.mark.parametrize("kind", [DType.INT8, DType.FLOAT32])
def test_what_it_builds_matches_the_interpreter(kind, level):
    net = tinycc.compile(classifier(kind), "esp32")
    firmware = Firmware(net.sources, Mode.TRACE, (level, *WARNINGS), EspressifToolchain())
    assert check_generated_code(firmware, random_samples(net.graph.inputs, 2)).passed
