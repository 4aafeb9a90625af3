"""When instructions can issue: two a cycle and in order on the Cortex-M7, one on the Cortex-M4."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinycc.targets.cortex_m.instructions import ALONE, LEADS, MULTIPLIER, SHIFTER, STORE
from tinycc.targets.machine import Form, Pipeline

_NARROW_STORES = frozenset(("strb", "strh"))
_EXTENDS = frozenset(("sxtb16", "sxtab16"))
_LOOKAHEADS = {"vfma.f32": 1, "sxtab16": 32, "smull": 32}
"""For blocks that hold these. The FPU's results come so late that it pays to keep its loads together, as they were
written. The other two mark loops with no slot to spare, which repay a wider search."""
_M4_CYCLES = {"strd": 2, "vfma.f32": 3, "beq": 3, "bne": 3}


@dataclass(frozen=True)
class M7Pipeline(Pipeline):
    call_cycles: float = 16
    dual_issue: bool = True
    retires_in_order: bool = True
    urgency: tuple[tuple[int, int], ...] = ((MULTIPLIER, 10), (SHIFTER, 4))
    can_slip: bool = True
    """On silicon a multiply waits a cycle longer for a loaded word. A block absorbs that by slipping half a cycle,
    after which multiplies lead their pairs; but not if it holds extends, which must lead."""

    def for_block(self, forms: Sequence[Form]) -> Pipeline:
        mnemonics = {form.mnemonic for form in forms}
        lookahead = min((_LOOKAHEADS[each] for each in mnemonics & _LOOKAHEADS.keys()), default=self.lookahead)
        return replace(self, lookahead=lookahead, can_slip=mnemonics.isdisjoint(_EXTENDS))

    def delay(self, source: Form, reader: Form, early: int) -> int:
        waits = not self.can_slip and reader.units == MULTIPLIER and source.mnemonic == "ldr"
        return max(source.latency + early + waits, 1)

    def stall(self, before: Form, form: Form) -> int:
        units = before.units | form.units
        if units == STORE:
            return 3 if before.mnemonic in _NARROW_STORES and form.mnemonic in _NARROW_STORES else 0
        return int(units == STORE | MULTIPLIER)

    def can_pair(self, first: Form, second: Form) -> bool:
        """Results are written in order, so the slower of a pair goes second."""
        if first.units & second.units or second.latency < first.latency:
            return False
        if first.row.traits == ALONE or second.row.traits in (ALONE, LEADS):
            return False
        return not (self.stall(first, second) or _share_a_bank(first, second))

    def ties(self, forms: Sequence[Form]) -> Iterator[tuple[int, int]]:
        """Saturations and the loop's count are what keeps narrow stores apart, so they are not used up early."""
        stores: list[int] = []
        for index, form in enumerate(forms):
            if form.mnemonic in _NARROW_STORES:
                stores.append(index)
            elif form.mnemonic == "ssat" and stores:
                yield stores[-1], index
            elif form.mnemonic in ("subs", "cmp") and len(stores) > 1:
                yield stores[-2], index


def _share_a_bank(first: Form, second: Form) -> bool:
    """Loads pair only across even and odd words, and kernels take narrow ones from one word or from 8n bytes apart."""
    is_narrow = first.is_load and second.is_load and first.latency > 1
    return is_narrow and len(first.reads) == 1 and first.reads == second.reads


@dataclass(frozen=True)
class M4Pipeline(Pipeline):
    call_cycles: float = 26
    lookahead: int = 1

    def delay(self, source: Form, reader: Form, early: int) -> int:
        return 1

    def issue_cycles(self, form: Form) -> int:
        return _M4_CYCLES.get(form.mnemonic, 1)

    def stall(self, before: Form, form: Form) -> int:
        """A load takes two cycles unless another follows it."""
        return int(before.is_load and not form.is_load)
