"""Dead code removal."""

from dataclasses import dataclass, replace

from tinycc.compiler.graph import Graph
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.rewrite import without_dead_nodes


@dataclass(frozen=True)
class RemoveDeadCode(Pass):
    """Nodes and states on which no output depends, in this run or a later one, are removed. Inputs stay."""

    name = "remove-dead-code"

    def run(self, graph: Graph) -> Graph:
        needs = {value: node.inputs for node in graph.nodes for value in node.outputs}
        needs |= {state.value: (state.update,) for state in graph.states}
        pending = list(graph.outputs)
        while pending:
            pending += needs.pop(pending.pop(), ())
        states = [state for state in graph.states if state.value not in needs]
        return without_dead_nodes(graph if states == graph.states else replace(graph, states=states))
