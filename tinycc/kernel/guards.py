"""What a tuned kernel needs of the firmware's build, which only the preprocessor can tell."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.kernel.statements import Function


class Condition(NamedTuple):
    test: str
    """For `#if`."""

    cause: str
    """What the build prints if the test fails: why, and the way out if there is one."""


class Probe(NamedTuple):
    """What `NAME_init` runs to see that a part of the chip does what the kernels expect of it."""

    part: str
    function: Callable[[], Function]
    """It writes a `uint32_t` through its only parameter."""
    expected: int


@dataclass(frozen=True)
class Guard:
    """Conditions that must all hold. The macro `NAME_<macro>` says if they do, and a user may set it to 0."""

    macro: str
    conditions: tuple[Condition, ...] = ()

    header: str = ""
    """An SDK's header that the tests read, which is included where it exists."""

    probe: Probe | None = None

    mover: Callable[[], Function] | None = None
    """For `tinycc_move` in such a build. It takes the destination, the source and its end, all multiples of 16."""


TUNED = "TUNED"
"""The macro of an instruction set's own guard, which every one of its kernels needs."""
ANY_BUILD = Guard(TUNED)


@dataclass(frozen=True)
class Erratum:
    """A memory that assembly may not touch, unless `guard` holds."""

    memory: str
    addresses: range
    guard: Guard
    trap: str
    """An instruction that stops the firmware, should a run be about to touch it."""
