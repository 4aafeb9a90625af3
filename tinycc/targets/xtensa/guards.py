"""The builds in which the Xtensa kernels can run."""

from tinycc.kernel.guards import TUNED, Condition, Erratum, Guard

# Outside ESP-IDF, clang has no macros for a core's options, and its Xtensa back end serves Espressif's chips.
_HAS_MAC16 = (
    "defined(CONFIG_IDF_TARGET_ESP32) || defined(CONFIG_IDF_TARGET_ESP32S3)"
    " || (defined(__clang__) && !defined(ESP_PLATFORM))"
)
MAC16_GUARD = Guard(
    TUNED,
    (
        Condition("defined(__XTENSA__)", "the processor is not an Xtensa"),
        Condition("!defined(__XTENSA_CALL0_ABI__)", "the build uses the call0 ABI"),
        # GCC's own code may use the accumulator in an interrupt handler.
        Condition("!defined(__ZEPHYR__)", "Zephyr does not save the MAC16 registers on an interrupt"),
        Condition(_HAS_MAC16, "sdkconfig.h names neither an ESP32 nor an ESP32-S3"),
    ),
    header="sdkconfig.h",
)

# Arduino's libraries are built with the workaround even where PSRAM is switched off.
_ARDUINO_WITHOUT_PSRAM = "defined(ARDUINO) && !defined(BOARD_HAS_PSRAM) && !defined(CONFIG_SPIRAM_BOOT_INIT)"
_PSRAM_IS_SOUND = Condition(
    f"!defined(CONFIG_SPIRAM_CACHE_WORKAROUND) || ({_ARDUINO_WITHOUT_PSRAM})",
    "the PSRAM workaround does not reach assembly; on a chip of revision 3, set CONFIG_ESP32_REV_MIN_3=y",
)
PSRAM_ERRATUM = Erratum("PSRAM", range(0x3F800000, 0x3FC00000), Guard("USE_PSRAM", (_PSRAM_IS_SOUND,)), trap="ill")
"""Before revision 3, an ESP32 can lose a store to PSRAM. Espressif's GCC works around that, in C alone."""
