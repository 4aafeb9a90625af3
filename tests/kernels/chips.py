import pytest

from tinycc.targets.registry import find_target


def needs(target):
    return pytest.mark.skipif(bool(find_target(target).isa.toolchain.missing()), reason=f"no tools for {target}")


CHIPS = [pytest.param(target, marks=needs(target)) for target in ("cortex-m7", "esp32")]
