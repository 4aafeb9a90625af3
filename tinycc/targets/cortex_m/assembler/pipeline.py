"""When instructions can issue: two a cycle and in order on the Cortex-M7, one on the Cortex-M4."""

from collections.abc import Sequence
from enum import Enum
from functools import cache
from itertools import pairwise

from tinycc.targets.cortex_m.assembler.instruction import Form, Unit

_MULTIPLY_AND_STORE = Unit.MULTIPLIER | Unit.STORE
_SLOW_ALONE = {"strd": 1, "vfma.f32": 2, "vdiv.f32": 13}
"""The Cortex-M4's cycles beyond the first."""


class Core(Enum):
    M7 = "cortex-m7"
    M4 = "cortex-m4"

    @property
    def dual_issue(self) -> bool:
        return self is Core.M7

    def operations(self, count: float) -> float:
        """The cycles of that many instructions of compiled C."""
        return count * (0.75 if self.dual_issue else 1.4)


@cache
def can_pair(first: Form, second: Form) -> bool:
    """Results are written in order, so the slower of a pair goes second."""
    a, b = first.timing, second.timing
    if _share_a_bank(first, second):
        return False
    return not (a.alone or b.alone or b.leads or a.units & b.units or b.latency < a.latency or stall(first, second))


def _share_a_bank(first: Form, second: Form) -> bool:
    """Loads pair only across even and odd words, and kernels take narrow ones from one word or from 8n bytes apart."""
    is_narrow = first.is_load and second.is_load and first.timing.latency > 1
    return is_narrow and len(first.reads) == 1 and first.reads == second.reads


@cache
def stall(before: Form, form: Form) -> int:
    """The cycles lost when these two are neighbours."""
    if before.is_narrow_store and form.is_narrow_store:
        return 3
    return int((before.timing.units | form.timing.units) & _MULTIPLY_AND_STORE == _MULTIPLY_AND_STORE)


def single_issue_cycles(forms: Sequence[Form]) -> int:
    """A load takes two cycles unless it follows another."""
    first_loads = sum(form.is_load and not before.is_load for before, form in pairwise([*forms[-1:], *forms]))
    return len(forms) + first_loads + sum(_SLOW_ALONE.get(form.mnemonic, 0) for form in forms)
