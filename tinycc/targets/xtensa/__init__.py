"""The ESP32 and ESP32-S3: Xtensa cores with the MAC16 unit and zero-overhead loops."""

from tinycc.targets.target import InstructionSet
from tinycc.targets.xtensa.espressif import installed_toolchain
from tinycc.targets.xtensa.kernels import tuned_kernels

# Outside ESP-IDF, clang has no macros for a core's options, and its Xtensa back end serves Espressif's chips.
_HAS_MAC16 = (
    "defined(CONFIG_IDF_TARGET_ESP32) || defined(CONFIG_IDF_TARGET_ESP32S3)"
    " || (defined(__clang__) && !defined(ESP_PLATFORM))"
)
# Zephyr does not save the MAC16 registers on an interrupt, where GCC's own code may use the accumulator.
_MAC16_IS_SAVED = "!defined(__ZEPHYR__)"
# The workaround for early chips' PSRAM does not reach assembly. Arduino sets it even with PSRAM switched off.
_ARDUINO_WITHOUT_PSRAM = "defined(ARDUINO) && !defined(BOARD_HAS_PSRAM) && !defined(CONFIG_SPIRAM_BOOT_INIT)"
_SAFE_FROM_PSRAM_ERRATUM = (
    f"!defined(CONFIG_SPIRAM_CACHE_WORKAROUND) || ({_ARDUINO_WITHOUT_PSRAM}) || defined(TINYCC_ARENA_IN_INTERNAL_RAM)"
)
_WINDOWED = "defined(__XTENSA__) && !defined(__XTENSA_CALL0_ABI__)"

XTENSA = InstructionSet(
    name="xtensa",
    toolchain=installed_toolchain(),
    kernels=tuned_kernels,
    guard=f"{_WINDOWED} && ({_HAS_MAC16}) && {_MAC16_IS_SAVED} && ({_SAFE_FROM_PSRAM_ERRATUM})",
    unit="instructions",
    plain_cost=1.5,
    copy_cost=0.7,
    flash_cost=4.0,
    cache_bytes=32 << 10,
)
