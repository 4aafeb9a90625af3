"""Gathers kernels whose code depends only on a node's structure: its operator, shapes and element types."""

from dataclasses import replace
from functools import cache

from tinycc.codegen.schedule.alternatives import alternatives
from tinycc.codegen.schedule.candidates import BodyCompiler, candidates
from tinycc.codegen.schedule.layers import Candidates
from tinycc.codegen.schedule.updatable.restating import restated, typical, unscaled
from tinycc.codegen.schedule.updatable.switching import switch
from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.operators import Concat, Conv, Dense, Lookup, Pool, Reshape, Scan, Slice
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.replaceable import Replaceable
from tinycc.targets.target import InstructionSet


def has_weight_zero_points(graph: Graph) -> bool:
    weights = (node.inputs[1].type for node in graph.all_nodes() if isinstance(node.op, Conv | Dense))
    return any(type.quant and any(type.quant.zero_points) for type in weights)


def updatable_candidates(
    node: Node, isa: InstructionSet, compile_body: BodyCompiler, has_weight_zero_points: bool
) -> Candidates:
    """`has_weight_zero_points` is of the whole model."""
    is_batched = isinstance(node.op, Conv | Pool) and node.output.type.shape[0] > 1
    if not node.inputs or isinstance(node.op, Reshape | Scan) or is_batched:
        return candidates(node, isa, compile_body)
    replaceable = Replaceable(node.op, node.inputs, node.outputs, has_weight_zero_points)
    found = candidates(replaceable, replace(isa, kernels=lambda node: ()), compile_body)
    tuned = _tuned_kernels(replaceable, isa, found)
    return replace(found, tuned=[replace(kernel, generate=cache(kernel.generate)) for kernel in tuned])


def _tuned_kernels(node: Replaceable, isa: InstructionSet, found: Candidates) -> list[Kernel]:
    if isinstance(node.op, Conv | Dense):
        if node.has_weight_zero_points:
            return []
        return _whole_weights(isa, node) if node.output.type.dtype.is_float else _switches(node, isa, found)
    if isinstance(node.op, Concat | Lookup | Pool | Slice):  # They work on the stored integers.
        return list(isa.kernels(unscaled(node)))
    is_quantized = any(value.type.quant for value in (*node.inputs, *node.outputs))
    return [] if is_quantized else list(isa.kernels(node))


def _whole_weights(isa: InstructionSet, node: Node | None) -> list[Kernel]:
    return [kernel for kernel in isa.kernels(node) if kernel.weight_format is None] if node else []


def _switches(node: Replaceable, isa: InstructionSet, found: Candidates) -> list[Kernel]:
    own_kernels, switches = cache(lambda: _whole_weights(isa, restated(node))), list[Kernel]()
    for kernel in _whole_weights(isa, typical(node)):
        if ways := alternatives(kernel, (), found.plain, found.banding.rows):
            switches.append(switch(node, kernel, ways[-1], own_kernels))
    return switches
