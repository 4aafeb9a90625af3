"""Chooses the weights and code that --weights-in-ram has start-up copy out of flash: those that are fetched most."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tinycc.codegen.emit.functions import LayerFunction, Module
from tinycc.codegen.emit.library import Definition
from tinycc.codegen.emit.sizes import flash_of
from tinycc.codegen.emit.weights import Constant
from tinycc.codegen.schedule.program import Stage
from tinycc.codegen.schedule.timing import InRam, timing
from tinycc.compiler.operators import Gather
from tinycc.targets.target import Target

Item = Constant | Definition

CODE_PREFERENCE = 1.25
"""A loop in flash is also evicted by the weights that stream past it, so code is fetched more often than it seems."""


@dataclass(frozen=True)
class Placement:
    items: frozenset[Item] = frozenset()
    by_stage: Mapping[Stage, InRam] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(item.nbytes for item in self.items)

    @property
    def code_bytes(self) -> int:
        return sum(item.nbytes for item in self.items if isinstance(item, Definition))


def place_in_ram(module: Module, target: Target, allowed_bytes: int) -> Placement:
    used = {layer.stage: dict(_items(module, layer)) for layer in module.procedures[-1].layers}
    fetches = _fetches(module, target, used)

    def is_movable(item: Item) -> bool:
        if isinstance(item, Constant):
            return not module.weights_in_blob
        return item.is_assembly and bool(target.isa.ram_sections.code)

    chosen = set()
    # Of those that save as much for each byte, the large ones go first, and the small ones fill the gaps.
    for item in sorted(filter(is_movable, fetches), key=lambda x: (-round(fetches[x], 1), -x.nbytes)):
        if item.nbytes <= allowed_bytes:
            chosen.add(item)
            allowed_bytes -= item.nbytes

    def in_ram(items: Mapping[Item, float], kind: type) -> int:
        return sum(item.nbytes for item in items if item in chosen and isinstance(item, kind))

    by_stage = {stage: InRam(in_ram(items, Definition), in_ram(items, Constant)) for stage, items in used.items()}
    return Placement(frozenset(chosen), by_stage)


def _fetches(module: Module, target: Target, used: Mapping[Stage, Mapping[Item, float]]) -> Mapping[Item, float]:
    """How often a run fetches each byte: once, and more in a group that outgrows the cache."""
    code_bytes = flash_of(module, module.builds.best).likely_code
    rereads = timing(module.procedures[-1].program, target, code_bytes).reread_by_group
    group_bytes: Counter[int] = Counter()
    for stage, items in used.items():
        group_bytes[stage.group] += sum(item.nbytes for item in items)
    fetches: defaultdict[Item, float] = defaultdict(float)
    for stage, items in used.items():
        for item, share in items.items():
            fetches[item] += share * (1 + rereads[stage.group] / max(group_bytes[stage.group], 1))
    return fetches


def _items(module: Module, layer: LayerFunction) -> Iterator[tuple[Item, float]]:
    """What a layer reads on the target, with how much of it one pass fetches."""
    call, node = layer.calls[0], layer.stage.layer.node
    yield from ((definition, CODE_PREFERENCE) for definition in call.code)
    for constant in call.constants:
        yield constant, min(node.output.type.nbytes / constant.nbytes, 1) if isinstance(node.op, Gather) else 1
    for procedure in module.procedures:
        if procedure.program is layer.stage.body:
            for inner in procedure.layers:
                yield from _items(module, inner)
