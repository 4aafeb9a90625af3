"""Turns images on their side, for a model whose time runs across them: only rows can be kept from hop to hop."""

from dataclasses import replace

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.operators import Conv, Pool, Transpose, Window
from tinycc.compiler.pass_manager import run_passes
from tinycc.passes.canonicalize import Canonicalize
from tinycc.passes.layout import PropagateLayout

_TURN = Transpose((0, 2, 1, 3))


def with_windows_turned(graph: Graph) -> Graph:
    """Each convolution and pool swaps height for width. The transposes between them cancel."""
    builder, turned = Builder(), {}
    for node in graph.nodes:
        if isinstance(node.op, Conv | Pool) and min(node.inputs[0].type.shape[1:3]) > 1:
            start, builder.layer_name = len(builder.graph.nodes), node.name
            x, *constants = node.inputs
            operands = [builder.apply(_TURN, x), *(builder.apply(_TURN, w) for w in constants[:1]), *constants[1:]]
            window = node.op.window
            op = replace(node.op, window=Window(*(pair[::-1] for pair in vars(window).values())))
            result = Value(node.name, _TURN.infer([node.output.type])[0])
            inner, outer = replace(node, op=op, inputs=tuple(operands), outputs=(result,)), replace(node, op=_TURN)
            turned[node] = [*builder.graph.nodes[start:], inner, replace(outer, inputs=(result,))]
    nodes = [each for node in graph.nodes for each in turned.get(node, [node])]
    return run_passes(replace(graph, nodes=nodes), (PropagateLayout(), Canonicalize()))
