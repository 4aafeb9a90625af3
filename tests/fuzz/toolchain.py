"""Builds several networks as one program, because starting a compiler costs more than compiling a small network."""

from functools import cached_property
from pathlib import Path

import jinja2

from tinycc.codegen.schedule.choices import Choice

FOLDER = Path(__file__).parent
MOST_SECONDS = 60


class SharedToolchain:
    """Collects the firmwares that it is asked to build, until one is run. An input's first byte selects among them."""

    def __init__(self, toolchain, build, work):
        self._toolchain, self._build, self._work, self._files, self._flags = toolchain, build, work, {}, {}
        self.members = []
        """The sources of each firmware and whether it traces, in the order in which they were built."""

    def missing(self):
        return []

    def build(self, sources, flags, work):
        self._files[work] = sources
        self._flags |= dict.fromkeys(flags)
        return work

    def run(self, firmware, work, seconds):
        samples = work / "input.bin"
        samples.write_bytes(bytes([list(self._files).index(work)]) + samples.read_bytes())
        self._toolchain.run(self.program, work, min(seconds, MOST_SECONDS))

    @cached_property
    def program(self):
        members = list(zip(self.members, self._files.values(), strict=True))
        template = jinja2.Template((FOLDER / "together.c.jinja").read_text(encoding="utf-8"), trim_blocks=True)
        (path := self._work / "together.c").write_text(template.render(members=members, writable=_writable))
        return self._build.link(self._toolchain, path, [*self._flags, f"-I{FOLDER}"], self._work)


def _writable(program, stage):
    """The offset and size of a layer's scratch, of its sums, and of its results where no one band covers them."""
    own, (result, *others) = Choice(stage.layer, (stage.kernel,)), stage.layer.results
    whole = result.nbytes if stage.layer.accumulates and not stage.results[0].slow else 0
    return [
        *(stage.scratch.offset if stage.scratch else 0, own.scratch_bytes),
        *(stage.sums.offset if stage.sums else 0, own.accumulator_bytes),
        *((0, program.arena_bytes) if others else (stage.results[0].offset, whole)),
    ]
