"""Instructions from QEMU's trace of translated blocks, and cycles from LLVM's model of the pipeline.

A block's cycles are those that it adds to the block that ran before it, so each pair of blocks is modelled once
however often it runs. Memory has no wait states and every branch is predicted.
"""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from tinycc.errors import ToolError
from tinycc.targets.toolchain import Count, call

ANALYZER = "llvm-mca-22"
CONTEXT = 12
"""The instructions of the block before that are modelled with each block."""
REGIONS_PER_RUN = 600
"""The analyzer's time grows with the square of their number."""

_ANALYZER_OPTIONS = ("-iterations=1", "-arm-implicit-it=always", "-instruction-info=0", "-resource-pressure=0")
_EXECUTED = re.compile(rb"^Trace [^/]*/(\w+)/.*\] (board_mark$)?", re.MULTILINE)
_TRANSLATED = re.compile(rb"^IN:.*\n0x(\w+):((?:.+\n)+)", re.MULTILINE)
_DISASSEMBLED = re.compile(r"  \w{4}( \w{4})?  +(.+)")
BRANCH = re.compile(r"(b|bx|blx?)(eq|ne|[chv]s|[cv]c|lo|mi|pl|hi|l[ste]|g[te])?(\.[nw])? |cbn?z|tb[bh]")
_MULTIPLY = re.compile(r"mul|ml[as]|[su]m[ulm]|umaal")
_COMPARISON = "vcmp.f32 s0, s1"
"""The only one that LLVM's model knows."""

Edge = tuple[bytes, bytes]


@dataclass
class Trace:
    """Each block's instructions, and for the stretch after each mark how often one block followed another."""

    blocks: dict[int, list[str]] = field(default_factory=dict)
    block_bytes: dict[int, int] = field(default_factory=dict)
    stretches: list[Counter[Edge]] = field(default_factory=list)

    @classmethod
    def read(cls, chunks: Iterable[bytes]) -> "Trace":
        trace, previous, marking, edges = cls(), b"", False, Counter[Edge]()
        for chunk in chunks:
            for address, listing in _TRANSLATED.findall(chunk):
                lines = _DISASSEMBLED.findall(listing.decode())
                trace.blocks[int(address, 16)] = [text for _, text in lines]
                trace.block_bytes[int(address, 16)] = sum(4 if second_half else 2 for second_half, _ in lines)
            for address, in_mark in _EXECUTED.findall(chunk):
                if not in_mark:
                    edges[previous, address] += 1
                elif not marking:
                    trace.stretches.append(edges := Counter())
                previous, marking = address, bool(in_mark)
        return trace

    def block(self, address: bytes) -> list[str]:
        return self.blocks[int(address, 16)]


def counts(trace: Trace, work: Path, model: Callable[[set[Edge]], Mapping[Edge, int]]) -> Mapping[int, Count]:
    """By mark. `model` gives the cycles of each block after another, and is asked only if the analyzer is installed."""
    totals: defaultdict[int, Counter[Edge]] = defaultdict(Counter)
    for mark, edges in zip(np.fromfile(work / "marks.bin", "<i4").tolist(), trace.stretches, strict=True):
        if mark >= 0:
            totals[mark].update(edges)
    cycles = model(set().union(*totals.values())) if shutil.which(ANALYZER) else None
    return {
        mark: Count(
            sum(len(trace.block(address)) * times for (_, address), times in edges.items()),
            sum(cycles[edge] * times for edge, times in edges.items()) if cycles else None,
        )
        for mark, edges in totals.items()
    }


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


def record(emulator: Sequence[str | Path], work: Path, seconds: float) -> Trace:
    """The log can run to gigabytes, so it goes through a pipe."""
    if not hasattr(os, "mkfifo"):
        raise ToolError("Cortex-M cycles are counted through a named pipe, which Windows lacks; do this in WSL")
    pipe = work / "trace.fifo"
    pipe.unlink(missing_ok=True)
    os.mkfifo(pipe)
    # While this end is open the reader neither waits for QEMU to start nor sees the log end early.
    writer = os.open(pipe, os.O_RDWR)
    with pipe.open("rb") as log, ThreadPoolExecutor(1) as pool:
        run = pool.submit(call, [*emulator, "-d", "in_asm,exec,nochain", "-D", pipe.name], work, seconds)
        run.add_done_callback(lambda _: os.close(writer))
        trace = Trace.read(_whole_records(iter(lambda: log.read(1 << 20), b"")))
    run.result()
    return trace


def _whole_records(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        rest += chunk
        cut = rest.rfind(b"\nTrace ") + 1
        yield rest[:cut]
        rest = rest[cut:]
    yield rest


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
