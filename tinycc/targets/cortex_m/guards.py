"""The builds in which the Cortex-M kernels can run."""

from tinycc.kernel.guards import TUNED, Condition, Guard

CORTEX_M_GUARD = Guard(
    TUNED,
    (
        Condition("defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'", "the processor is not a Cortex-M"),
        Condition("defined(__GNUC__) && defined(__ELF__)", "the compiler has no GNU assembly; use GCC or clang"),
        Condition("defined(__ARMEL__)", "the build is big-endian"),
        Condition("!defined(__ARM_RWPI)", "-frwpi reserves r9, which the kernels use"),
        Condition("!defined(__ARM_FEATURE_BTI_DEFAULT)", "the kernels have no landing pads for -mbranch-protection"),
    ),
)

DSP_GUARD = Guard(
    TUNED,
    (
        *CORTEX_M_GUARD.conditions,
        Condition(
            "defined(__ARM_FEATURE_DSP)", "the core has no DSP instructions; check -mcpu, or compile for cortex-m0plus"
        ),
    ),
)

FPU_GUARD = Guard(
    "USE_FPU",
    (
        Condition(
            "defined(__ARM_FEATURE_FMA) && (__ARM_FP & 4)",
            "the FPU is off; set -mfpu and -mfloat-abi=hard, or CONFIG_FPU=y in Zephyr",
        ),
    ),
)
