"""What an instruction reads and writes, and how it occupies the Cortex-M7's pipeline."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cache, cached_property


class Unit(IntFlag):
    """The parts of which there is only one."""

    MULTIPLIER = auto()
    SHIFTER = auto()
    STORE = auto()
    FPU = auto()


@dataclass(frozen=True)
class Timing:
    latency: int = 1
    units: int = 0
    leads: bool = False
    """It can only be the first of a pair."""
    alone: bool = False
    results: int = 1
    updates: bool = False
    """It also reads its results."""
    early: tuple[int, ...] = ()
    """The operands, by position, that it needs a cycle before the others."""
    late: tuple[int, ...] = ()


# As plain integers, which the scheduler combines several times faster.
_MULTIPLIER, _SHIFTER, _STORE, _FPU = map(int, (Unit.MULTIPLIER, Unit.SHIFTER, Unit.STORE, Unit.FPU))
_TIMINGS = {
    "add and bic eor mov movw orr rsb sub subs": Timing(),
    "movt": Timing(updates=True),
    "asr lsl lsr": Timing(units=_SHIFTER),
    "qadd qadd16": Timing(2, leads=True),
    "sxtb16 ssub8 ssub16 sadd16 sel": Timing(leads=True),
    "pkhbt sxtab16": Timing(units=_SHIFTER, leads=True, early=(2,)),
    "ubfx": Timing(units=_SHIFTER, leads=True, early=(1,)),
    "ssat usat": Timing(2, _SHIFTER, leads=True, early=(1,)),
    "mul smmul smuad smuadx smulbb smulbt smultb smultt": Timing(2, _MULTIPLIER),
    "mla smmla smmlar smlad smladx smlabb smlabt smlatb smlatt": Timing(2, _MULTIPLIER, late=(3,)),
    "smlal smlald": Timing(2, _MULTIPLIER, results=2, updates=True, late=(0, 1)),
    "ldr vldr": Timing(early=(1, 2)),
    "ldrb ldrsb ldrh ldrsh": Timing(2, early=(1, 2)),
    "str strb strh vstr": Timing(2, _STORE, results=0, early=(1, 2), late=(0,)),
    "strd": Timing(2, _STORE, alone=True, results=0, early=(2,), late=(0, 1)),
    "vadd vcvt vcvtb vmov vmul vsub": Timing(3, _FPU),
    "vdiv": Timing(16, _FPU),
    "vfma": Timing(5, _FPU, updates=True, late=(0, 0)),
}
_BY_MNEMONIC = {mnemonic: timing for mnemonics, timing in _TIMINGS.items() for mnemonic in mnemonics.split()}
_FLAGS_WRITTEN = {"subs": "@zero", "ssub8": "@lanes"}
_FLAGS_READ = {"sel": "@lanes"}
_OPERAND = re.compile(r"@\w+|\b(?!(?:asr|lsl|lsr|ror|sp)\b)[a-z]\w*")
_SHIFTED = re.compile(r", (asr|lsl|lsr) #\S+$")


def is_named(operand: str) -> bool:
    """Whether it is given a core register. The others are the FPU's `s0`..., and `@` for stack slots and flags."""
    return not (operand[0] == "@" or (operand[0] == "s" and operand[1:].isdigit()))


def _field(operand: re.Match[str]) -> str:
    name = operand[0]
    if is_named(name):
        return "{}"
    return "{{" + name + "}}" if name.startswith("@") else name


@dataclass(frozen=True, eq=False)
class Form:
    """An instruction in which `%s` may stand for an immediate, so that layers of different sizes share schedules."""

    mnemonic: str
    template: str
    """The text with `{}` for each operand that is given a register."""
    operands: tuple[str, ...]
    """Those operands, in order."""
    timing: Timing
    writes: tuple[str, ...]
    reads: tuple[tuple[str, int], ...]
    """Each with the cycles by which it is needed earlier than usual."""

    @staticmethod
    @cache
    def parse(text: str) -> "Form":
        mnemonic, rest = text.replace("%s", "%S").split(" ", 1)
        timing, operands = _BY_MNEMONIC[mnemonic.split(".")[0]], _OPERAND.findall(rest)
        if timing == Timing() and _SHIFTED.search(rest):
            timing = Timing(units=_SHIFTER, early=(len(operands) - 1,))
        writes = operands[: timing.results]
        reads = [
            (name, timing.early.count(position) - timing.late.count(position))
            for position, name in enumerate(operands)
            if position >= timing.results or timing.updates
        ]
        if timing.units == _STORE and operands[-1][0] == "@":
            writes.append(reads.pop()[0])
        writes += [_FLAGS_WRITTEN[mnemonic]] if mnemonic in _FLAGS_WRITTEN else []
        reads += [(_FLAGS_READ[mnemonic], 0)] if mnemonic in _FLAGS_READ else []
        template = f"{mnemonic} {_OPERAND.sub(_field, rest)}".replace("%S", "%s")
        return Form(mnemonic, template, tuple(filter(is_named, operands)), timing, tuple(writes), tuple(reads))

    def text(self, results: Mapping[str, str], sources: Mapping[str, str]) -> str:
        """With these registers. `{@name}` still stands for a stack slot's offset."""
        registers = [results[name] for name in self.writes if name in self.operands and not self.timing.updates]
        return self.template.format(*registers, *(sources[name] for name in self.operands[len(registers) :]))

    @cached_property
    def slots(self) -> list[str]:
        """The stack slots that it addresses."""
        return re.findall(r"{(@\w+)}", self.template)

    @cached_property
    def is_narrow_store(self) -> bool:
        return self.mnemonic in ("strb", "strh")

    @cached_property
    def is_load(self) -> bool:
        return "ldr" in self.mnemonic
