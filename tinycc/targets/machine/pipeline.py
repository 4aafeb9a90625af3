"""What the scheduler asks about a core, beyond the latencies and units in its table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tinycc.targets.machine.instruction import Form


@dataclass(frozen=True)
class Pipeline:
    """As it stands, a core that issues one instruction at a time, in order, and waits for operands and busy units."""

    call_cycles: float
    """Of a call and its return, with the saving of registers."""
    lookahead: int = 16
    """How far ahead the scheduler looks for an instruction that can issue. With 1, code stays in its written order."""
    dual_issue: bool = False
    retires_in_order: bool = False
    """Whether a quick instruction must wait so as not to finish before a slow one that issued earlier."""
    urgency: tuple[tuple[int, int], ...] = ()
    """For each unit that sets the pace, how many places earlier its instructions count as written."""

    def for_block(self, forms: Sequence[Form]) -> "Pipeline":
        """The rule for one block, where that depends on what the block holds."""
        return self

    def delay(self, source: Form, reader: Form, early: int) -> int:
        """The cycles from one instruction's issue to that of another which needs its result `early` cycles early."""
        return max(source.latency + early, 1)

    def issue_cycles(self, form: Form) -> int:
        return form.row.cycles

    def stall(self, before: Form, form: Form) -> int:
        """The cycles lost when these two are neighbours."""
        return 0

    def can_pair(self, first: Form, second: Form) -> bool:
        """With `dual_issue`, whether they can issue in one cycle, in this order."""
        return not first.units & second.units

    def ties(self, forms: Sequence[Form]) -> Iterable[tuple[int, int]]:
        """Pairs of places in a block whose instructions are best kept in their order, though they need not be."""
        return ()
