"""The kernels of a model, each defined once, under a name that says what it is."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from tinycc.codegen.emit.builds import Build
from tinycc.kernel.analysis import code_bytes
from tinycc.kernel.band import BAND_VARIABLES
from tinycc.kernel.fingerprint import fingerprint
from tinycc.kernel.simplify import simplified
from tinycc.kernel.statements import Assembly, Function
from tinycc.kernel.to_c import CWriter, runtime_headers
from tinycc.kernel.verifier import verify

Routine = Function | Assembly


@dataclass(eq=False)
class Definition:
    symbol: str
    routine: Routine
    is_driver: bool
    """Whether layers call it, and not other kernels."""
    builds: set[Build] = field(default_factory=set)
    layers: list[str] = field(default_factory=list)
    """Those that reach it."""

    @property
    def is_assembly(self) -> bool:
        return isinstance(self.routine, Assembly)

    @cached_property
    def nbytes(self) -> int:
        return code_bytes(self.routine)


class Library:
    def __init__(self, model: str) -> None:
        self._writer = CWriter(model, lambda routine: self._by_routine[routine].symbol)
        self._by_content: dict[Hashable, Definition] = {}
        self._by_routine: dict[Routine, Definition] = {}
        self._names: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Definition]:
        """Each comes after those that it calls."""
        return iter(self._by_content.values())

    def add(
        self, kernel: Function, known: Mapping[str, int], builds: Iterable[Build], layer: str, is_stand_in: bool = False
    ) -> list[Definition]:
        """What the kernel calls, and then its driver, which has the `known` arguments folded in.

        `is_stand_in` says that it is the plain C behind a tuned kernel.
        """
        key = (fingerprint(kernel), *sorted(known.items()))
        driver = self._by_content[key].routine if key in self._by_content else _specialized(kernel, known)
        assert isinstance(driver, Function)
        definitions = [
            self._define(fingerprint(callee), callee, "asm" if isinstance(callee, Assembly) else "part")
            for callee in driver.callees
        ]
        definitions.append(self._define(key, driver, "plain" if is_stand_in else "kernel"))
        for definition in definitions:
            definition.builds.update(builds)
            if layer not in definition.layers:
                definition.layers.append(layer)
        return definitions

    @cached_property
    def headers(self) -> list[str]:
        """The files of runtime_c that the kernels need, once all are added."""
        functions = (x.routine for x in self if isinstance(x.routine, Function))
        return list(dict.fromkeys(header for function in functions for header in runtime_headers(function)))

    def prototype(self, definition: Definition) -> str:
        return self._writer.prototype(definition.routine)

    def text(self, definition: Definition, section: str) -> str:
        return self._writer.definition(definition.routine, "" if definition.is_driver else "static", section)

    def _define(self, key: Hashable, routine: Routine, kind: str) -> Definition:
        if key not in self._by_content:
            name = f"{self._writer.model}_{routine.name}_{kind}"
            self._names[name] += 1
            symbol = name if self._names[name] == 1 else f"{name}{self._names[name]}"
            self._by_content[key] = Definition(symbol, routine, is_driver=kind in ("kernel", "plain"))
        return self._by_routine.setdefault(routine, self._by_content[key])


# Fitting a budget emits several programs, which share most of their kernels.
_specializations: WeakKeyDictionary[Function, dict[Hashable, Function]] = WeakKeyDictionary()


def _specialized(kernel: Function, known: Mapping[str, int]) -> Function:
    made, key = _specializations.setdefault(kernel, {}), frozenset(known.items())
    if key not in made:
        verify(kernel, BAND_VARIABLES)
        made[key] = simplified(kernel, known)
    return made[key]
