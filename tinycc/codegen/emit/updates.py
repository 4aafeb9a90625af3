"""Tells what --updatable costs a model, where that is much."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tinycc.codegen.emit.budgets import generate
from tinycc.codegen.emit.sources import Sources
from tinycc.codegen.schedule.timing import timing
from tinycc.codegen.schedule.updatable.switching import Switch
from tinycc.compiler.graph import Graph
from tinycc.errors import BudgetError

MOST_NAMED_LAYERS = 3
NOTABLE_SLOWDOWN = 1.5


def update_warnings(sources: Sources, usual_graph: Graph) -> Iterator[str]:
    """`usual_graph` is the same model after the usual passes."""
    with suppress(BudgetError):
        usual = generate(usual_graph, sources.name, sources.target, replace(sources.options, updatable=False))
        own_cycles, usual_cycles = (timing(x.program, x.target).cycles for x in (sources, usual))
        if (slowdown := own_cycles / max(usual_cycles, 1)) > NOTABLE_SLOWDOWN:
            yield f"--updatable makes this model about {slowdown:.1f} times as slow; --weights-blob alone does not"
    stages = [layer.stage for procedure in sources.module.procedures for layer in procedure.layers]
    general = (x.layer.node for x in stages if isinstance(x.kernel, Switch) and x.kernel.is_general())
    if names := [repr(node.short_name) for node in dict.fromkeys(general)]:
        more = f" and {len(names) - MOST_NAMED_LAYERS} more" if len(names) > MOST_NAMED_LAYERS else ""
        yield (
            f"the weights of {', '.join(names[:MOST_NAMED_LAYERS])}{more} are outside what the tuned kernels of "
            "updatable code allow for. This blob runs them in plain C: exact, but several times slower than estimated"
        )
