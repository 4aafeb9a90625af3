"""Low estimates of what an interpreter such as TFLM needs for a model. By default, tinycc stays under both."""

from tinycc.codegen.schedule.layers import Network
from tinycc.codegen.schedule.planner import Buffer, lower_bound
from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.operators import Conv, Dense, Scan

RAM_FIXED, RAM_PER_LAYER, RAM_PER_SCALE = 768, 96, 8
FLASH_FIXED, FLASH_PER_LAYER, FLASH_PER_SCALE = 23_500, 320, 23


def interpreter_ram(network: Network) -> int:
    """Its live tensors and scratch, layer by layer, and its records."""
    tensors = [Buffer(tensor.footprint, tensor.first, tensor.last) for tensor in network.roots]
    live = lower_bound([*tensors, *(Buffer(_scratch(x.node), i, i) for i, x in enumerate(network.layers))])
    return live + RAM_FIXED + RAM_PER_LAYER * len(network.layers) + RAM_PER_SCALE * _scales(network.graph.nodes)


def interpreter_flash(graph: Graph) -> int:
    """The model's file and the smallest runtime."""
    nodes = [node for node in graph.all_nodes() if not isinstance(node.op, Scan)]
    constants = sum(value.type.nbytes for value in {x for node in nodes for x in node.inputs if x.is_constant})
    return constants + FLASH_FIXED + FLASH_PER_LAYER * len(nodes) + FLASH_PER_SCALE * _scales(nodes)


def _scratch(node: Node) -> int:
    """CMSIS-NN widens two of a convolution's windows to 16 bits, unless they are one pixel or one channel."""
    if not isinstance(node.op, Conv) or node.output.type.dtype.is_float:
        return 0
    _, height, width, depth = node.inputs[1].type.shape
    return 4 * height * width * depth if height * width > 1 and depth > 1 else 0


def _scales(nodes: list[Node]) -> int:
    weights = [node.inputs[1].type for node in nodes if isinstance(node.op, Conv | Dense)]
    return sum(len(type.quant.scales) for type in weights if type.quant)
