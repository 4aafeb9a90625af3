"""Builds several networks as one program, because starting a compiler costs more than compiling a small network."""

from functools import cached_property

HARNESS_SYMBOLS = ("main", "memory", "slow_memory", "blob", "run_sample")
MOST_SECONDS = 30


class SharedToolchain:
    """Collects the firmwares that it is asked to build, until one is run. An input's first byte selects among them."""

    def __init__(self, toolchain, work):
        self._toolchain, self._work, self._members, self._flags = toolchain, work, {}, {}

    def missing(self):
        return []

    def build(self, sources, flags, work):
        self._members[work] = sources
        self._flags |= dict.fromkeys(flags)
        return work

    def run(self, firmware, work, seconds):
        samples = work / "input.bin"
        samples.write_bytes(bytes([list(self._members).index(work)]) + samples.read_bytes())
        self._toolchain.run(self.program, work, min(seconds, MOST_SECONDS))

    @cached_property
    def program(self):
        lines, cases = [], []
        for number, (*model, harness) in enumerate(self._members.values()):
            lines += [f'#include "{path}"' for path in model]
            lines += [f"#define {symbol} {symbol}{number}" for symbol in HARNESS_SYMBOLS]
            lines += [f'#include "{harness}"', *(f"#undef {symbol}" for symbol in HARNESS_SYMBOLS)]
            cases.append(f"if (which == {number}) return main{number}();")
        lines += ["int main(void) {", "uint8_t which;", "board_read(&which, 1);", *cases, "return 1;", "}"]
        (self._work / "all.c").write_text("\n".join(lines) + "\n")
        return self._toolchain.build([self._work / "all.c"], list(self._flags), self._work)
