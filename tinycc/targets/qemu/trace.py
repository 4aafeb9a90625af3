"""Counts what a firmware runs, from QEMU's trace of translated blocks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tinycc.errors import ToolError
from tinycc.targets.toolchain import Count, call

_EXECUTED = re.compile(rb"^Trace [^/]*/(\w+)/.*\] (board_mark$)?", re.MULTILINE)
_TRANSLATED = re.compile(rb"^IN:.*\n(?:Priv:.*\n)?0x(\w+):((?:.+\n)+)", re.MULTILINE)
_DISASSEMBLED = re.compile(r"  \w{4}( ?\w{4})?  +(.+)")

Edge = tuple[bytes, bytes]
"""The addresses of a block and of the one that ran next."""
CycleModel = Callable[[set[Edge]], Mapping[Edge, int]]
"""Gives the cycles of each second block."""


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

    def jumps(self, edge: Edge) -> bool:
        """Whether the second block is anywhere but right behind the first."""
        first, second = (int(address, 16) for address in edge)
        return first + self.block_bytes[first] != second


def counts(trace: Trace, work: Path, model: CycleModel | None) -> Mapping[int, Count]:
    """By mark. With no model there are only instructions."""
    totals: defaultdict[int, Counter[Edge]] = defaultdict(Counter)
    for mark, edges in zip(np.fromfile(work / "marks.bin", "<i4").tolist(), trace.stretches, strict=True):
        if mark >= 0:
            totals[mark].update(edges)
    cycles = model(set().union(*totals.values())) if model else None
    return {
        mark: Count(
            sum(len(trace.block(address)) * times for (_, address), times in edges.items()),
            sum(cycles[edge] * times for edge, times in edges.items()) if cycles else None,
        )
        for mark, edges in totals.items()
    }


def record(emulator: Sequence[str | Path], work: Path, seconds: float) -> Trace:
    """The log can run to gigabytes, so it goes through a pipe."""
    if not hasattr(os, "mkfifo"):
        raise ToolError("this chip's cycles are counted through a named pipe, which Windows lacks; do this in WSL")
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
