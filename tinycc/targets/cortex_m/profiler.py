"""The cycles of the blocks in QEMU's trace, from LLVM's model of the pipeline.

A block's cycles are those that it adds to the block that ran before it, so each pair of blocks is modelled once
however often it runs. Memory has no wait states and every branch is predicted.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from tinycc.targets.qemu.trace import CycleModel, Edge, Trace
from tinycc.targets.toolchain import call

ANALYZER = "llvm-mca-22"
CONTEXT = 12
"""The instructions of the block before that are modelled with each block."""
REGIONS_PER_RUN = 600
"""The analyzer's time grows with the square of their number."""

_ANALYZER_OPTIONS = ("-iterations=1", "-arm-implicit-it=always", "-instruction-info=0", "-resource-pressure=0")
BRANCH = re.compile(r"(b|bx|blx?)(eq|ne|[chv]s|[cv]c|lo|mi|pl|hi|l[ste]|g[te])?(\.[nw])? |cbn?z|tb[bh]")
_MULTIPLY = re.compile(r"mul|ml[as]|[su]m[ulm]|umaal")
_COMPARISON = "vcmp.f32 s0, s1"
"""The only one that LLVM's model knows."""


def if_analyzer_is_installed(model: CycleModel) -> CycleModel | None:
    return model if shutil.which(ANALYZER) else None


def modelled_cycles(listings: Sequence[Sequence[str]], cpu: str, work: Path) -> list[int]:
    """The cycles of each listing, run straight through."""
    return analyzed_cycles(["\n".join(_straightened(lines, cpu)) for lines in listings], "thumbv7em", cpu, work)


def analyzed_cycles(texts: Sequence[str], architecture: str, cpu: str, work: Path) -> list[int]:
    distinct, cycles = list(dict.fromkeys(texts)), list[int]()
    command = [ANALYZER, f"-mtriple={architecture}-none-eabihf", f"-mcpu={cpu}", *_ANALYZER_OPTIONS]
    for start in range(0, len(distinct), REGIONS_PER_RUN):
        regions = (f"@ LLVM-MCA-BEGIN\n{text}\n@ LLVM-MCA-END\n" for text in distinct[start:][:REGIONS_PER_RUN])
        cycles += map(int, re.findall(r"Total Cycles: +(\d+)", call(command, work, feed="".join(regions))))
    found = dict(zip(distinct, cycles, strict=True))
    return [found[text] for text in texts]


def edge_cycles(trace: Trace, edges: set[Edge], cpu: str, work: Path) -> dict[Edge, int]:
    listings = []
    for before, address in edges:
        context = trace.block(before)[-CONTEXT:]
        listings += [context, context + trace.block(address)]
    cycles = modelled_cycles(listings, cpu, work)
    return {edge: both - alone for edge, alone, both in zip(edges, cycles[::2], cycles[1::2], strict=True)}


def _straightened(lines: Sequence[str], cpu: str) -> Iterator[str]:
    """Branches fall through, and NOPs stand for the Cortex-M7's stalls that LLVM's model lacks."""
    for before, line in pairwise(["", *(line for line in lines if not re.match(r"it[te]* ", line))]):
        if cpu == "cortex-m7":
            yield from ["nop"] * _empty_slots(before, line)
        yield "b ." if BRANCH.match(line) else _COMPARISON if line.startswith("vcmp") else line


def _empty_slots(before: str, line: str) -> int:
    if "{" in before:  # a register list moves eight bytes a cycle
        registers = before.count(",", before.index("{")) + 1
        return 2 * (registers - 1 if "{d" in before else (registers - 1) // 2)
    if before.startswith(("strb", "strh")) and line.startswith(("strb", "strh")):
        return 3
    stores = before.startswith("str") or line.startswith("str")
    return int(stores and bool(_MULTIPLY.match(before) or _MULTIPLY.match(line)))
