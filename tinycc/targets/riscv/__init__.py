"""32-bit RISC-V cores with a multiplier: those of the ESP32-C3, C6 and P4, and the RP2350's."""

from functools import partial

from tinycc.kernel.guards import TUNED, Condition, Guard
from tinycc.targets.chip import Chip
from tinycc.targets.riscv.machine import ESPRESSIF_TIMING, HAZARD3_TIMING, RV32
from tinycc.targets.riscv.toolchain import RiscvToolchain
from tinycc.targets.scalar import tuned_kernels
from tinycc.targets.target import InstructionSet, RamSections

GUARD = Guard(
    TUNED,
    (
        Condition("defined(__riscv) && __riscv_xlen == 32", "the processor is not a 32-bit RISC-V"),
        Condition("defined(__riscv_mul)", "the core has no multiplier; check -march"),
        Condition("!defined(__riscv_32e)", "the core has only 16 registers; check -march"),
        Condition("defined(__GNUC__) && defined(__ELF__)", "the compiler has no GNU assembly; use GCC or clang"),
        Condition("__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__", "the build is big-endian"),
    ),
)


def riscv_for(chip: Chip) -> InstructionSet:
    is_hazard3, has_fpu = "hazard3" in chip.features, "fpu" in chip.features
    return InstructionSet(
        "rv32im",
        RiscvToolchain(HAZARD3_TIMING if is_hazard3 else ESPRESSIF_TIMING, has_fpu),
        partial(tuned_kernels, RV32),
        GUARD,
        ram_sections=RamSections(code=".time_critical") if is_hazard3 else RamSections(".dram1", ".iram1"),
        plain_cost=RV32.prices.operation,
        software_float_cost=None if has_fpu else 26,
        copy_cost=RV32.prices.staged_byte,
    )
