"""IR to IR. `optimize` is the exact pipeline: it never changes a quantized model's bits."""

from collections.abc import Collection

from tinycc.compiler.graph import Graph
from tinycc.compiler.pass_manager import Dump, Pass, run_passes
from tinycc.errors import TinyccError
from tinycc.passes.canonicalize import Canonicalize
from tinycc.passes.common_subexpressions import MergeCommonSubexpressions
from tinycc.passes.dead_channels import RemoveDeadChannels
from tinycc.passes.dead_code import RemoveDeadCode
from tinycc.passes.fold_constants import FoldConstants
from tinycc.passes.fold_scaling import FoldScaling
from tinycc.passes.fuse_activations import FuseActivations
from tinycc.passes.fuse_padding import FusePadding
from tinycc.passes.layout import PropagateLayout
from tinycc.passes.lookup_tables import BuildLookupTables
from tinycc.passes.lower_quantization import LowerQuantization
from tinycc.passes.order_operators import OrderOperators
from tinycc.passes.updatable import (
    CanonicalizeStructure,
    FoldAnyScaling,
    LowerQuantizedStructure,
    StartStatesFromConstants,
    UnfuseZeroPoints,
)

PIPELINE: tuple[Pass, ...] = (
    RemoveDeadCode(),
    FoldConstants(),
    PropagateLayout(),
    Canonicalize(),
    MergeCommonSubexpressions(),
    FuseActivations(),
    FoldScaling(),
    LowerQuantization(),
    BuildLookupTables(),
    PropagateLayout(),
    FusePadding(),
    Canonicalize(),
    RemoveDeadChannels(),
    OrderOperators(),
)

UPDATABLE_PIPELINE: tuple[Pass, ...] = (
    RemoveDeadCode(),
    FoldConstants(),
    PropagateLayout(),
    CanonicalizeStructure(),
    FuseActivations(),
    FoldAnyScaling(),
    LowerQuantizedStructure(),
    BuildLookupTables(by_structure=True),
    PropagateLayout(),
    FusePadding(),
    CanonicalizeStructure(),
    UnfuseZeroPoints(),
    StartStatesFromConstants(),
    OrderOperators(),
)
"""It gives graphs of one structure for all models of one structure."""


def optimize(graph: Graph, dump: Dump | None = None, skip: Collection[str] = (), updatable: bool = False) -> Graph:
    """`graph` after each pass of the pipeline whose name is not in `skip`."""
    names = dict.fromkeys(step.name for step in PIPELINE)
    if unknown := [name for name in skip if name not in names]:
        raise TinyccError(f"there is no pass {unknown[0]!r}; choose from {', '.join(names)}")
    return run_passes(graph, UPDATABLE_PIPELINE if updatable else PIPELINE, dump, skip)
