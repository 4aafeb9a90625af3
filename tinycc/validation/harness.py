"""Builds generated code into a test program and runs it, natively or in an emulator."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from threading import Lock
from typing import NamedTuple

import numpy as np

from tinycc.codegen.emit.sources import Sources
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.errors import ToolError
from tinycc.targets.target import Target
from tinycc.targets.toolchain import Count, ModelsFlash, Toolchain, require_installed, work_folder

Sample = Sequence[Array]
"""One array for each input."""

MEASURE, WARM_UP = b"\1", b"\2"
"""What the sample that follows is for."""
TRACE_HEADER = struct.Struct("<4I")
SLOWEST_EMULATION = 100_000
"""Units of cost a second, far below what a busy machine manages. It sets the time limit."""
COST_PER_INPUT_BYTE = 100
"""Allows for reading it."""
BRIEF_COST = 4e9
"""Takes the host about a second with no optimizer, which on a large model takes ten to run."""


class Mode(Enum):
    RUN = "RUN"
    TRACE = "TRACE"
    PROFILE = "PROFILE"


class Trace(NamedTuple):
    """One run. Rows that no later layer needs are not computed, and are masked."""

    layers: dict[Value, Array]
    outputs: list[Array]


def completed(traced: Array, interpreted: Array) -> Array:
    """A traced tensor in the interpreter's shape, and with the interpreter's elements where it is masked."""
    elements = np.ma.getdata(traced).reshape(interpreted.shape)
    if not np.ma.is_masked(traced):
        return np.asarray(elements)
    return np.where(np.ma.getmaskarray(traced).reshape(interpreted.shape), interpreted, elements)


def timed_toolchain(target: Target) -> Toolchain:
    """The target's toolchain, with the wait for flash that its clock and flash mode give."""
    toolchain, cache = target.isa.toolchain, target.chip.data_cache
    if not (isinstance(toolchain, ModelsFlash) and cache):
        return toolchain
    return toolchain.with_flash(round(target.flash_miss_cycles), cache.bytes)


def quickest_flags(sources: Sources, runs: int) -> tuple[str, ...]:
    """For getting the numbers soonest, where it is not the build that is under test."""
    is_brief = sources.target.name == "host" and runs * sources.program.cost < BRIEF_COST
    return ("-O0",) if is_brief else ("-O2",)


class Firmware:
    """Each call starts from the initial state and feeds its samples in sequence."""

    def __init__(
        self,
        sources: Sources,
        mode: Mode = Mode.RUN,
        flags: Sequence[str] = ("-O2",),
        toolchain: Toolchain | None = None,
    ) -> None:
        self.sources, self.toolchain = sources, toolchain or sources.target.isa.toolchain
        require_installed(self.toolchain)
        files = {f"model/{name}": data for name, data in sources.files.items()}
        files["harness.c"] = sources.render("harness.c").encode()
        self._work = work_folder(self, files)
        self._running = Lock()  # Runs share the files in that folder.
        c_files = [self._work / name for name in files if name.endswith(".c")]
        self.path = self.toolchain.build(c_files, [*flags, f"-D{sources.name.upper()}_{mode.value}"], self._work)

    def run(self, samples: Iterable[Sample]) -> list[Array]:
        """Each output, with a first axis over the samples."""
        ports = self.sources.outputs
        record = np.dtype([(port.role, port.type.dtype.numpy, (port.type.size,)) for port in ports])
        with self._running:
            count, seconds = self._feed(samples)
            self.toolchain.run(self.path, self._work, seconds)
            records = np.fromfile(self._work / "output.bin", record) if count else np.empty(0, record)
        if len(records) != count:
            raise ToolError(f"the firmware stopped after {len(records)} of {count} samples")
        return [records[port.role].reshape(count, *port.type.shape).copy() for port in ports]

    def trace(self, samples: Iterable[Sample]) -> Iterator[Trace]:
        count, seconds = self._feed(samples)
        self.toolchain.run(self.path, self._work, seconds)
        stages, ports = self.sources.program.stages, self.sources.outputs
        with (self._work / "output.bin").open("rb") as file:
            for _ in range(count):
                trace = Trace({}, [])
                while len(trace.outputs) < len(ports):
                    if not (header := file.read(TRACE_HEADER.size)):
                        raise ToolError("the firmware stopped in the middle of a sample")
                    layer, result, offset, size = TRACE_HEADER.unpack(header)
                    if layer == len(stages):
                        type = ports[result].type
                        trace.outputs.append(np.frombuffer(file.read(size), type.dtype.numpy).reshape(type.shape))
                        continue
                    value = stages[layer].layer.node.outputs[result]
                    dtype = value.type.dtype.numpy
                    elements = np.frombuffer(file.read(size), dtype)
                    if size == value.type.nbytes:  # Masks are slow.
                        trace.layers[value] = elements.copy()
                        continue
                    if value not in trace.layers:
                        trace.layers[value] = np.ma.MaskedArray(np.zeros(value.type.size, dtype), mask=True)
                    trace.layers[value][offset // dtype.itemsize : (offset + size) // dtype.itemsize] = elements
                yield trace

    def profile(self, sample: Sample, target: Target | None = None) -> Mapping[int, Count]:
        """By layer, with the clock and flash of `target`. Where a cache is modelled, a first run has filled it."""
        toolchain = timed_toolchain(target or self.sources.target)
        warm_ups = 1 if isinstance(toolchain, ModelsFlash) else 0
        with self._running:
            _, seconds = self._feed([sample] * (warm_ups + 1), warm_ups)
            return toolchain.profile(self.path, self._work, seconds)

    def _feed(self, samples: Iterable[Sample], warm_ups: int = 0) -> tuple[int, float]:
        """Write input.bin. Returns the number of samples and the time that they may take."""
        sources, count, as_pushed = self.sources, 0, self.sources.program.network.as_pushed
        slide = sources.slide
        cost = sources.program.cost + (slide.cost * slide.slider.window.hops_to_fill if slide else 0)
        (self._work / "output.bin").unlink(missing_ok=True)
        with (self._work / "input.bin").open("wb") as file:
            if blobs := [data for name, data in sources.files.items() if name.endswith(".bin")]:
                file.write(blobs[0 if self.toolchain is sources.target.isa.toolchain else -1])
            for sample in samples:
                arrays = [*sample[1:], as_pushed(sample[0])] if sources.options.stream_input else sample
                if slide:
                    arrays = [*sample, slide.slider.window.as_hops(sample[0])]
                file.writelines([WARM_UP if count < warm_ups else MEASURE, *(array.tobytes() for array in arrays)])
                count += 1
            size = file.tell()
        return count, 60 + (count * cost + COST_PER_INPUT_BYTE * size) / SLOWEST_EMULATION
