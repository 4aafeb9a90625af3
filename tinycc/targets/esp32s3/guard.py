"""The builds that get the vector kernels, and what else such a build gets: the probe, and faster moves."""

from functools import cache

from tinycc.kernel.build import call, declared, function
from tinycc.kernel.expressions import Buffer
from tinycc.kernel.guards import Condition, Guard, Probe
from tinycc.kernel.statements import Function
from tinycc.targets.esp32s3.probe import EXPECTED, probe
from tinycc.targets.esp32s3.table import core
from tinycc.targets.machine import Builder


@cache
def _mover() -> Function:
    """It goes from the end if the destination starts within the source."""
    parameters = declared("void *destination, const void *source, const void *stop")
    asm = Builder(core(), [Buffer(x.name, x.type) for x in parameters])
    asm(
        "sub size, stop, source",
        "sub ahead, destination, source",
        "minu ahead, ahead, size",
        "sub overlap, size, ahead",
    )
    asm("addi start, size, -16", "moveqz start, overlap, overlap", "movi step, 16", "movnez step, =-16, overlap")
    asm("add to, destination, start", "add from, source, start", "srli pairs, size, 5", "extui odd, size, 4, 1")
    for counter, vectors in (("pairs", ["q_first", "q_second"]), ("odd", ["q_first"])):
        for _ in asm.count_down(counter, 1, may_be_zero=True):
            asm(*(f"ee.vld.128.xp {x}, from, step" for x in vectors))
            asm(*(f"ee.vst.128.xp {x}, to, step" for x in vectors))
    routine = asm.finish("move_vectors", "Moves the bytes from `source` to `stop`.")
    return function("move_vectors", "Like memmove, for three addresses that are multiples of 16.", call(routine))


PIE_GUARD = Guard(
    "USE_PIE",
    (Condition("defined(CONFIG_IDF_TARGET_ESP32S3)", "sdkconfig.h does not name an ESP32-S3"),),
    header="sdkconfig.h",
    probe=Probe("vector unit", probe, EXPECTED),
    mover=_mover,
)
