import pytest

import tinycc
from tests.small_models import classifier
from tinycc.targets.registry import all_targets, find_target

BOARD = 'chip = "cortex-m4"\nram_kb = 96\nflash_kb = 448.5\nclock_mhz = 84\nactive_mw = 40\n'


def board_file(tmp_path, text, name="my böard.toml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize("board", [x for x in all_targets() if x.is_board], ids=lambda board: board.name)
def test_every_built_in_board_takes_a_small_model(board):
    report = tinycc.compile(classifier(), board.name).report
    assert (report["target"], report["target_ram_bytes"]) == (board.name, board.ram_bytes)
    assert board.clock_hz >= 64e6


def test_names_are_found_as_makers_spell_them():
    assert find_target("OpenMV Cam H7").name == "openmv-cam-h7"
    assert find_target("ESP32-S3").name == "esp32s3"
    assert find_target("Teensy 4.1").name == "teensy41"
    with pytest.raises(tinycc.TinyccError, match="Did you mean nucleo-h7a3zi"):
        find_target("nucleo-h7a3")


@pytest.mark.parametrize(
    ("chip", "parts"),
    [
        (
            "cortex-m0plus",
            ["rp2040", "Cortex-M0+", "cortex-m0", "Cortex-M23", "ATSAMD21G18A", "STM32G071", "STM32WB09"],
        ),
        ("cortex-m3", ["STM32F103C8T6", "LPC1768"]),
        ("cortex-m4", ["nrf52840", "stm32f407", "STM32WB55RG", "STM32L476"]),
        ("cortex-m7", ["STM32H743ZI", "stm32h747"]),
        ("imxrt1062", ["MIMXRT1062", "i.MX RT1176"]),
        ("rp2350-arm", ["rp2350", "RP2354B"]),
        ("cortex-m33", ["nRF5340", "STM32U585", "STM32WBA52"]),
        ("cortex-m55", ["STM32N657X0"]),
        ("esp32c6", ["esp32-c6", "ESP32-H2"]),
        ("esp32s3", ["ESP32-S3-WROOM-1"]),
        ("rp2350-riscv", ["RP2350A RISC-V"]),
        ("portable", ["ESP32-S2"]),
    ],
)
def test_a_part_number_finds_its_core(tmp_path, chip, parts):
    assert {find_target(part).name for part in parts} == {chip}
    assert find_target(board_file(tmp_path, BOARD.replace("cortex-m4", parts[0]))).chip.name == chip


@pytest.mark.parametrize("name", ["cortex-a7", "cortex-r4", "cortex-m5", "esp32s4", "xiao-rp2350", "teensy36", "avr"])
def test_a_hint_never_names_another_core(name):
    with pytest.raises(tinycc.TinyccError, match="portable suits") as error:
        find_target(name)
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(("name", "meant"), [("cortx-m4", "cortex-m4"), ("stm32h747i-disc", "stm32h747i-disco")])
def test_a_slip_gets_a_hint(name, meant):
    with pytest.raises(tinycc.TinyccError, match=f"Did you mean {meant}"):
        find_target(name)


@pytest.mark.parametrize("text", [BOARD, "\ufeff" + BOARD.replace("\n", "\r\n"), f'["my böard"]\n{BOARD}'])
def test_a_board_file_is_read(tmp_path, text):
    board = find_target(board_file(tmp_path, text))
    assert (board.name, board.isa.name, board.is_board) == ("my böard", "cortex-m4", True)
    assert (board.ram_bytes, board.flash_bytes, board.slow_ram_bytes) == (98304, 459264, None)
    assert (board.clock_hz, board.active_milliwatts) == (84_000_000, 40)


def test_a_boards_sizes_are_budgets_that_options_override(tmp_path):
    path = board_file(tmp_path, BOARD.replace("96", "0.25"))
    with pytest.raises(tinycc.BudgetError, match="256 are allowed"):
        tinycc.compile(classifier(), path)
    assert tinycc.compile(classifier(), path, ram="8K").ram_bytes > 256


def test_teensy_keeps_its_constants_out_of_ram():
    files = tinycc.compile(classifier(), "teensy40", name="net", self_test=True).files
    assert b'SECTION(".progmem")' in files["net_weights.c"]
    assert b'section(".progmem")' in files["net_self_test.c"]
    assert "net_weights.bin" in tinycc.compile(classifier(), "teensy40", name="net", weights_blob=True).files


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks chip"),
        (BOARD.replace("cortex-m4", "z80"), "no chip 'z80'"),
        (BOARD.replace("ram_kb", "ram"), "key 'ram', and the keys are .*ram_kb"),
        (BOARD.replace("96", '"96K"'), "ram_kb cannot be .*expected float"),
        (BOARD.replace("96", "true"), "ram_kb cannot be .*expected float"),
        (BOARD.replace("96", "nan"), "ram_kb cannot be .*expected float"),
        (BOARD.replace("96", "0"), "ram_kb cannot be .*expected float"),
        (BOARD.replace("84", "84_000_000"), "clock_mhz cannot be 84000000 .*<= 10000"),
        (BOARD.replace('"cortex-m4"', "4"), "chip cannot be 4 .*expected str"),
        (BOARD + 'name = "a\\nb"', "name cannot be .*one line of text"),
        (BOARD.replace("448.5", "448,5"), "line 3"),
        (f"[a]\n{BOARD}[b]\n{BOARD}", "holds 2 boards"),
        (BOARD.encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 5000, "cannot use the board file", id="deep"),
        pytest.param(BOARD + "#" * 70_000, "larger than 64 KB", id="large"),
    ],
)
def test_a_bad_board_file_gets_a_clear_error(tmp_path, text, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        find_target(board_file(tmp_path, text))


def test_a_missing_board_file_gets_a_clear_error(tmp_path):
    with pytest.raises(tinycc.TinyccError, match="cannot read the board file"):
        find_target(tmp_path / "absent.toml")


def test_a_section_in_a_board_file_stays_a_name(tmp_path):
    with pytest.raises(tinycc.TinyccError, match="not a section name"):
        tinycc.compile(classifier(), board_file(tmp_path, BOARD + "weights_section = 'a\")'"))
