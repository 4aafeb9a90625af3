"""Models, which call the layers inside them."""

from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.keras import wiring
from tinycc.frontends.keras.call import Call, Rule, element_type
from tinycc.frontends.keras.model import MODELS, Port, Reference, as_list, flatten, map_leaves


def _in_order(ports: list[Port], inputs: Any) -> list[Value]:
    """A dictionary is matched to the ports by name, if it can be."""
    if isinstance(inputs, dict) and all(port.key in inputs for port in ports):
        return [inputs[port.key] for port in ports]
    given = flatten(inputs)
    require(len(given) == len(ports), f"it takes {len(ports)} inputs, not {len(given)}")
    return given


def _conform(call: Call, x: Value, port: Port) -> Value:
    """A model casts its input to the type that it declares, and adds or drops a last axis of length 1."""
    if not port.shape:
        return x
    shape = x.type.shape
    if len(shape) == len(port.shape) + 1 and shape[-1] == 1:
        shape = shape[:-1]
    elif len(shape) == len(port.shape) - 1 and port.shape[-1] == 1:
        shape = (*shape, 1)
    return call.masks.copy(x, call.cast(call.builder.reshape(x, shape), element_type(port.dtype)))


def _network(call: Call, inputs: Any, mask: Any = None) -> Value | list[Value]:
    network = call.layer.network
    assert network
    for x, own in zip(flatten(inputs), flatten(mask), strict=False):
        call.masks.attach(x, own)
    given = zip(network.inputs, _in_order(network.inputs, inputs), strict=True)
    results = {(port.name, 0): [_conform(call, x, port)] for port, x in given}

    def resolve(leaf: Any) -> Any:
        if isinstance(leaf, Reference):
            return results[leaf.layer, leaf.call][leaf.result]
        return Value.constant(leaf) if isinstance(leaf, np.ndarray) else leaf

    needs = {key: [(x.layer, x.call) for x in wiring.references(node)] for key, node in network.calls.items()}
    for key in TopologicalSorter(needs).static_order():
        if key not in results:
            node = network.calls[key]
            args, kwargs = map_leaves(resolve, [node.args, node.kwargs])
            results[key] = as_list(call.on(node.layer).run(*args, **kwargs))
            require(all(isinstance(x, Value) for x in results[key]), f"{node.layer.name!r} is not given a tensor")
    outputs = list(map(resolve, network.outputs))
    if call.layer.kind in wiring.CHAINS:
        (last,) = network.outputs
        outputs = results[last.layer, last.call]
    return outputs[0] if len(outputs) == 1 else outputs


LAYERS: dict[str, Rule] = dict.fromkeys(MODELS, _network)
