"""The builds in which the Helium kernels can run. The DSP kernels stand in elsewhere."""

from tinycc.kernel.guards import Condition, Guard

HELIUM_GUARD = Guard(
    "USE_HELIUM",
    (
        Condition(
            "defined(__ARM_FEATURE_MVE)",
            "Helium is off; set -mcpu=cortex-m55 or cortex-m85 with -mfloat-abi=hard and no -mfpu, "
            "or CONFIG_FPU=y in Zephyr",
        ),
    ),
)

FLOAT_HELIUM_GUARD = Guard(
    "USE_HELIUM_FLOAT",
    (
        Condition(
            "defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)",
            "Helium has no floats in this build; check -mcpu for +nomve.fp or +nofp",
        ),
    ),
)
