"""IR to IR. `optimize` is the exact pipeline: it never changes a quantized model's bits."""

from collections.abc import Collection

from tinycc.compiler.graph import Graph
from tinycc.compiler.pass_manager import Dump, Pass, run_passes
from tinycc.passes.dead_code import RemoveDeadCode
from tinycc.passes.fold_constants import FoldConstants

PIPELINE: tuple[Pass, ...] = (
    RemoveDeadCode(),
    FoldConstants(),
)


def optimize(graph: Graph, dump: Dump | None = None, skip: Collection[str] = ()) -> Graph:
    """`graph` after each pass of the pipeline whose name is not in `skip`."""
    return run_passes(graph, PIPELINE, dump, skip)
