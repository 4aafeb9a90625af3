"""Runs on QEMU's Cortex-M55 board, and counts cycles with LLVM's model of the M55 or the M85."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinycc.targets.cortex_m.profiler import BRANCH, CONTEXT, analyzed_cycles, if_analyzer_is_installed
from tinycc.targets.cortex_m.toolchain import ArmToolchain
from tinycc.targets.qemu.trace import Edge, Trace, counts, record
from tinycc.targets.toolchain import Count, call

DISASSEMBLERS = ("llvm-objdump-22", "arm-none-eabi-objdump")
"""QEMU's own does not know Helium. LLVM's writes what its analyzer reads, and GCC's is enough to count instructions."""
IDLE = "dbg #0"
"""To LLVM's M55, one cycle that pairs with nothing and touches no register."""
M85_IDLE = "nop\nnop"
LOOP_START_CYCLES = 3

_LISTED = re.compile(r"^ *([0-9a-f]+): *\t([^@<\n]*)", re.MULTILINE)
_GATHER = re.compile(r"v(?:ldr|str)[bh]\.[su]?(8|16) q\d, \[\w+, q")
_CONDITIONS = re.compile(r"(i|vps|vp)(t[te]*)")


@dataclass(frozen=True, kw_only=True)
class HeliumToolchain(ArmToolchain):
    """The M85 has the M55's instructions, so both are built for that and run on it."""

    modelled_cpu: str
    cpu: str = "cortex-m55"
    fpu: str = "auto"
    machine: str = "mps3-an547"
    large_memory: int = 0x60000000
    code: int = 0
    heap_and_stack: range = range(0x21000000, 0x21400000)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        trace = record(self._emulator(firmware), work, seconds)
        disassembler = next(filter(shutil.which, DISASSEMBLERS), DISASSEMBLERS[-1])
        listing = dict(_unconditional(call([disassembler, "-d", "--no-show-raw-insn", firmware], work)))
        for start, size in trace.block_bytes.items():
            trace.blocks[start] = [listing[at] for at in range(start, start + size, 2) if at in listing]
        return counts(trace, work, if_analyzer_is_installed(lambda edges: self._edge_cycles(trace, list(edges), work)))

    def _edge_cycles(self, trace: Trace, edges: Sequence[Edge], work: Path) -> dict[Edge, int]:
        texts = []
        for before, address in edges:
            last_lines, jumps = trace.block(before)[-CONTEXT:], trace.jumps((before, address))
            refill = [IDLE] if jumps and not last_lines[-1].startswith("le") else []
            context = [IDLE, *_modelled(last_lines)]
            texts += ["\n".join(context), "\n".join([*context, *refill, *_modelled(trace.block(address))])]
        if self.modelled_cpu == "cortex-m85":
            texts = [text.replace(IDLE, M85_IDLE) for text in texts]
        cycles = analyzed_cycles(texts, "thumbv8.1m.main", self.modelled_cpu, work)
        return {edge: both - alone for edge, alone, both in zip(edges, cycles[::2], cycles[1::2], strict=True)}


def _unconditional(listing: str) -> Iterator[tuple[int, str]]:
    """Each instruction by its address. QEMU may end a block within an IT or VPT group, whose halves would not parse."""
    suffix_lengths: list[int] = []
    for address, line in _LISTED.findall(listing):
        name, rest = re.split(r"(?=\W)|$", " ".join(line.split()), maxsplit=1)
        if suffix_lengths:
            name = name[: -suffix_lengths.pop()]
        if group := _CONDITIONS.fullmatch(name):
            suffix_lengths = [2 if group[1] == "i" else 1] * len(group[2])
            name, rest = {"i": ("nop", ""), "vps": (IDLE, ""), "vp": ("vcmp", rest)}[group[1]]
        yield int(address, 16), name + rest


def _modelled(lines: Sequence[str]) -> Iterator[str]:
    """Straight-line code, with idle cycles for what LLVM's model lacks. Those costs are assumed, not measured."""
    for line in lines:
        mnemonic = line.partition(" ")[0]
        if mnemonic.startswith(("dls", "wls")):
            yield from [IDLE] * LOOP_START_CYCLES
        elif BRANCH.match(line) or mnemonic == "lctp":
            yield IDLE
        elif mnemonic not in ("le", "letp"):
            yield line
        if gather := _GATHER.match(line):  # two lanes a cycle
            yield from [IDLE] * (64 // int(gather[1]) - 1)
        if mnemonic.startswith(("push", "pop", "ldm", "stm", "vpush", "vpop", "vldm", "vstm")):  # two words a cycle
            registers = line.count(",", line.index("{")) + 1
            yield from [IDLE] * (registers - 1 if "{d" in line else (registers - 1) // 2)
