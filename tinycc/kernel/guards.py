"""What a tuned kernel needs of the firmware's build, which only the preprocessor can tell."""

from dataclasses import dataclass
from typing import NamedTuple


class Condition(NamedTuple):
    test: str
    """For `#if`."""

    cause: str
    """What the build prints if the test fails: why, and the way out if there is one."""


@dataclass(frozen=True)
class Guard:
    """Conditions that must all hold. The macro `NAME_<macro>` says if they do, and a user may set it to 0."""

    macro: str
    conditions: tuple[Condition, ...] = ()

    header: str = ""
    """An SDK's header that the tests read, which is included where it exists."""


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
