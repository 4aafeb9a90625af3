"""Finds the layers whose precision the user has pinned."""

from difflib import get_close_matches
from fnmatch import fnmatchcase

from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.operators import Scan
from tinycc.compiler.types import DType
from tinycc.compression.options import Pins
from tinycc.errors import TinyccError

ARITHMETIC = {"int4": DType.INT8, "int8": DType.INT8, "int16": DType.INT16, "float": DType.FLOAT32}
"""The type that a layer of each precision computes in."""


def by_layer(graph: Graph, pins: Pins) -> Pins:
    """With the whole name of each layer in place of the patterns. A later pin overrides an earlier one."""
    pinned = {node: precision for pattern, precision in pins for node in _layers_named(graph, pattern)}
    for node, precision in pinned.items():
        type = node.output.type
        if type.quant and type.dtype.itemsize != ARITHMETIC[precision].itemsize:
            raise TinyccError(
                f"--precision cannot make {node.short_name!r} {precision}: the model has it in {type.dtype.value} "
                "already; start from the float model"
            )
    return tuple((node.name, precision) for node, precision in pinned.items())


def _layers_named(graph: Graph, pattern: str) -> list[Node]:
    """A name may hold brackets itself, so it is a glob only if no layer has it. A loop stands for all its layers."""
    nodes = list(graph.all_nodes())
    found = [node for node in nodes if pattern in (node.name, node.short_name)]
    found = found or [node for node in nodes if fnmatchcase(node.short_name, pattern)]
    if not found:
        names = list(dict.fromkeys(node.short_name for node in nodes))
        # Tables show only the end of a long name, which is too little of it to be a close match.
        near = [name for name in names if pattern.strip(".*").lower() in name.lower()][:3]
        near = near or get_close_matches(pattern, names)
        guess = f"did you mean {' or '.join(map(repr, near))}? " if near else ""
        raise TinyccError(f"--precision names no layer with {pattern!r}; {guess}`tinycc inspect` lists the layers")
    return found + [inner for node in found if isinstance(node.op, Scan) for inner in node.op.body.all_nodes()]
