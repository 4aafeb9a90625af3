"""Writes a routine: instructions on named registers, counted loops, and pointers that move for free."""

from collections.abc import Iterator
from contextlib import contextmanager

from tinycc.targets.cortex_m.assembler.function import Block, Function, Loop
from tinycc.targets.cortex_m.assembler.instruction import Form
from tinycc.targets.cortex_m.assembler.pipeline import Core

_REACH = dict.fromkeys(("vldr", "vstr", "strd"), (-1020, 1020))
_USUAL_REACH = (-255, 4095)
"""The offsets that a load or store can hold."""
_WIDEST_ADDEND = 4095
"""Beyond it, an immediate is eight bits shifted."""


class Assembler:
    """The first four of the C `parameters` start in registers under their names, and the others are to `restore`.

    Memory is not tracked, stack slots aside: what is stored can be loaded back only after a loop's start or end.
    """

    def __init__(self, core: Core, parameters: str) -> None:
        self.core, self._parameters = core, parameters
        self._block = Block()
        self._body: list[Block | Loop] = [self._block]
        self._lags: dict[str, int] = {}
        """How far each pointer's register is behind the pointer."""
        self._depth = 0

    def __call__(self, text: str, *immediates: int) -> None:
        """Add an instruction, with `%s` for each of the `immediates`."""
        form = Form.parse(text)
        if self._lags:
            for name, _ in form.reads:
                self._catch_up(name)
        self._add(form, immediates)

    def load(self, mnemonic: str, register: str, pointer: str, offset: int = 0) -> None:
        """The offset may be any size."""
        low, high = _REACH.get(mnemonic, _USUAL_REACH)
        if not low <= self._lags.get(pointer, 0) + offset <= high:
            self._catch_up(pointer, -offset)
        self._add(Form.parse(f"{mnemonic} {register}, [{pointer}, #%s]"), (self._lags.get(pointer, 0) + offset,))

    store = load

    def advance(self, pointer: str, distance: int) -> None:
        """Costs nothing until the register itself is needed, or a loop goes round."""
        self._lags[pointer] = self._lags.get(pointer, 0) + distance

    def save(self, *names: str) -> None:
        for name in names:
            self(f"str {name}, [sp, #@{name}]")

    def restore(self, name: str, slot: str = "") -> None:
        self(f"ldr {name}, [sp, #@{slot or name}]")

    def advance_saved(self, pointer: str, distance: int) -> None:
        self.restore(pointer)
        self.advance(pointer, distance)
        self.save(pointer)

    def widen(self, result: str, word: str, odd: int) -> None:
        """A word's even or odd bytes, as signed halfwords."""
        self(f"sxtb16 {result}, {word}, ror #8" if odd else f"sxtb16 {result}, {word}")

    def constant(self, name: str, number: int) -> None:
        self(f"movw {name}, #%s", number & 0xFFFF)
        if number >> 16:
            self(f"movt {name}, #%s", (number >> 16) & 0xFFFF)

    def add(self, result: str, source: str, number: int) -> None:
        """The number may be any size, and takes no register."""
        mnemonic, rest = ("add", number) if number >= 0 else ("sub", -number)
        while rest > _WIDEST_ADDEND:
            low_bits = rest.bit_length() - 8
            self(f"{mnemonic} {result}, {source}, #%s", rest >> low_bits << low_bits)
            source, rest = result, rest & ((1 << low_bits) - 1)
        if rest or source != result:
            self(f"{mnemonic} {result}, {source}, #%s", rest)

    def repeat(self, count: int, unroll: int = 1, *, spill: bool = False) -> Iterator[None]:
        """`for _ in asm.repeat(...)` runs its body `count` times, as a loop of `unroll` copies and then the rest."""
        trips, rest = divmod(count, unroll)
        if trips > 1:
            counter = f"trips{self._depth}"
            self.constant(counter, trips)
            for _ in self.count_down(counter, trips, spill=spill):
                yield from [None] * unroll
        yield from [None] * (rest if trips > 1 else count)

    def count_down(self, counter: str, trips: int | None = None, *, spill: bool = False) -> Iterator[None]:
        """A loop that runs until `counter` has fallen to 0. With `spill` the body has its register."""
        if spill:
            self.save(counter)
        with self._loop(trips or counter):
            yield from self._trip()
            if spill:
                self.restore(counter)
            self(f"subs {counter}, {counter}, #1")
            if spill:
                self.save(counter)

    def walk(self, pointer: str, trips: int, stride: int) -> Iterator[None]:
        """A loop that moves `pointer` on by `stride`, and so needs no counter."""
        end = f"end{self._depth}"
        self.add(end, pointer, trips * stride)
        self.save(end)
        with self._loop(trips):
            for _ in self._trip():
                yield
                self.advance(pointer, stride)
            self.restore(end)
            self(f"subs {end}, {end}, {pointer}")

    @contextmanager
    def _loop(self, trips: int | str) -> Iterator[None]:
        loop, outside = Loop(trips), self._body
        self._body, self._depth = loop.body, self._depth + 1
        self.fence()
        yield
        self._body, self._depth = outside, self._depth - 1
        outside.append(loop)
        self.fence()

    def _trip(self) -> Iterator[None]:
        """Every register must lag behind its pointer at the end as it did at the start."""
        lags = dict(self._lags)
        yield
        for pointer in list(self._lags | lags):
            self._catch_up(pointer, lags.get(pointer, 0))

    def fence(self) -> None:
        """Nothing moves across it."""
        self._block = Block()
        self._body.append(self._block)

    def finish(self, stem: str, summary: str) -> Function:
        return Function(self.core, stem, summary, self._parameters, self._body)

    def _add(self, form: Form, immediates: tuple[int, ...]) -> None:
        for name in form.writes:
            self._lags.pop(name, None)
        self._block.forms.append(form)
        self._block.immediates.append(immediates)

    def _catch_up(self, pointer: str, lag: int = 0) -> None:
        self.add(pointer, pointer, self._lags.pop(pointer, 0) - lag)
        if lag:
            self._lags[pointer] = lag
