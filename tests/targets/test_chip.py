import subprocess
import sys

import pytest

from tinycc.targets.registry import CHIPS, find_target


@pytest.mark.parametrize("chip", CHIPS.values(), ids=lambda chip: chip.name)
def test_every_chip_is_consistent(chip):
    assert chip.alignment in (4, 8, 16)  # The arena is aligned to 16.
    for cache in filter(None, (chip.data_cache, chip.code_cache)):
        assert cache.bytes % (cache.ways * cache.line_bytes) == 0
    assert bool(chip.flash_modes) == bool(chip.data_cache)
    assert not chip.sdk_default or chip.sdk_default.flash_mode in chip.flash_modes


def test_outside_flash_takes_the_same_time_at_any_clock():
    modes = find_target("esp32").chip.flash_modes
    assert [round(modes[mode].cycles(240_000_000)) for mode in ("qio80", "dio40")] == [288, 948]
    assert round(modes["dio40"].cycles(160_000_000)) == 632


def test_a_board_has_its_chip():
    assert find_target("esp32-s3-eye").chip is find_target("esp32s3").chip


def test_finding_a_target_imports_only_its_instruction_set():
    script = "import sys, tinycc.targets.registry as r; r.find_target('esp32-wroom'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "tinycc.targets.xtensa" in loaded and "tinycc.targets.cortex_m" not in loaded
