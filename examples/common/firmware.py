"""An application's C and its networks, linked for a chip and measured in an emulator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinycc

FLAGS = ("-O2", "-ffp-contract=off", f"-I{Path(__file__).resolve().parent}")
"""With no fused multiply-adds, the chip and this machine compute the same floats."""
EMULATED_INSTRUCTIONS = 100_000_000


class Firmware:
    """`main` reads one record at a time and writes one for each. `counts` are those of the `first`, by mark."""

    def __init__(
        self, main: Path, nets: Sequence[tinycc.CompiledModel], first: np.ndarray, defines: Sequence[str] = ()
    ) -> None:
        self._main, self._nets, self._flags = main, nets, [*FLAGS, *(f"-D{define}" for define in defines)]
        self._application = tinycc.build(main, *nets, flags=self._flags)
        run = self._application.run(first.tobytes(), profile=True)
        self.counts, self._stack_bytes = run.counts, run.stack_bytes

    @property
    def flash_bytes(self) -> int:
        return self._application.flash_bytes

    @property
    def ram_bytes(self) -> int:
        """Variables, and the deepest stack of any run."""
        return self._application.static_ram_bytes + self._stack_bytes

    def run(self, records: np.ndarray, result: DTypeLike = np.int32) -> np.ndarray:
        run = self._application.run(records.tobytes())
        self._stack_bytes = max(self._stack_bytes, run.stack_bytes)
        return np.frombuffer(run.output, result)

    def run_many(self, records: np.ndarray, quick: bool, result: DTypeLike = np.int32, **options: Any) -> np.ndarray:
        """Runs the same C on this machine, which is far faster. The emulator must agree on the first records.

        `options` are those of `tinycc.compile` that add calls to the networks' interface.
        """
        nets = [tinycc.compile(net.graph, "host", name=net.name, **options) for net in self._nets]
        run = tinycc.build(self._main, *nets, flags=self._flags).run(records.tobytes())
        results = np.frombuffer(run.output, result)
        each = sum(count.instructions for count in self.counts.values())
        emulated = 2 if quick else max(EMULATED_INSTRUCTIONS // each, 2)
        if self.run(records[:emulated], result).tobytes() != results[:emulated].tobytes():
            raise tinycc.ToolError(f"{self._main} gives other results in the emulator than on this machine")
        return results

    def write(self, folder: Path) -> None:
        for net in self._nets:
            net.write(folder / net.name)
