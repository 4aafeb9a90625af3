"""Rounding builds up from one step of a quantized loop to the next, so its body is checked in its place."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Scan
from tinycc.compiler.types import Array

CHECKED_STEPS = 4


def is_quantized(graph: Graph) -> bool:
    return any(value.type.quant for node in graph.nodes for value in node.outputs) or bool(quantized_loops(graph))


def quantized_loops(graph: Graph) -> dict[Node, Graph]:
    """Each with its body."""
    return {node: node.op.body for node in graph.nodes if isinstance(node.op, Scan) and is_quantized(node.op.body)}


def body_samples(loop: Node, trace: Mapping[Value, Array]) -> list[list[Array]]:
    """The inputs that the body had in a few steps, from the first to the last, of the run that was traced."""
    op = loop.op
    assert isinstance(op, Scan)
    recorder = replace(op, body=replace(op.body, outputs=[*op.body.outputs[: op.carried], *op.body.inputs]))
    operands = [value.array if value.is_constant else trace[value] for value in loop.inputs]
    stacks = recorder.evaluate_all(NUMPY, operands, loop.signature)[op.carried :]
    steps = np.unique(np.linspace(0, op.length - 1, CHECKED_STEPS, dtype=int))
    return [[np.asarray(stack[step]) for stack in stacks] for step in steps]
