"""Reads how a model's layers are connected, from the notations of Keras 2 and Keras 3."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tinycc.compiler.operators.base import require
from tinycc.frontends.keras.model import Config, Invocation, Layer, Network, Port, Reference, flatten

CHAINS = ("Sequential", "Pipeline")
CONSTANT = "_CONSTANT_VALUE"
SHAPE_KEYS = ("batch_shape", "batch_input_shape", "build_input_shape")


def port_of(name: str, config: Config) -> Port:
    """The input that an input layer, or the first layer of a sequential model, declares."""
    shape = next((config[key] for key in SHAPE_KEYS if config.get(key)), None)
    dtype = config.get("dtype")
    return Port(name, shape, dtype if isinstance(dtype, str) else "float32")


def sequential(layers: Sequence[Layer], port: Port) -> Network:
    previous, calls = Reference(port.name, 0, 0), {}
    for position, layer in enumerate(layers, 1):
        if layer.kind != "InputLayer":
            calls[layer.name, position] = Invocation(layer, [previous], {})
            previous = Reference(layer.name, position, 0)
    return Network([port], calls, [previous])


def functional(layers: Sequence[Layer], entries: Sequence[Config], inputs: Any, outputs: Any) -> Network:
    named = {entry["name"]: (layer, entry) for layer, entry in zip(layers, entries, strict=True)}
    require(len(named) == len(layers), "two of its layers have the same name; save the model again")
    inputs, outputs = _with_references(inputs), _with_references(outputs)
    names = [x.layer for x in flatten(inputs)]
    keys = zip(names, _keys(inputs) or names, strict=True)
    ports = [replace(port_of(name, named[name][1]["config"]), key=key) for name, key in keys]
    nodes = {name: [_call(layer, node) for node in entry["inbound_nodes"]] for name, (layer, entry) in named.items()}
    results = flatten(outputs)
    if layers[0].version == 2:
        first = _first_numbers([*results, *(x for calls in nodes.values() for c in calls for x in references(c))])
    else:
        first = {}
        # Keras 3 counts a functional model's calls from 1 in the list of outputs, and from 0 everywhere else.
        results = [
            x._replace(call=max(x.call - 1, 0)) if named[x.layer][0].kind == "Functional" else x for x in results
        ]
    calls = {
        (name, number): call
        for name, (layer, _) in named.items()
        for number, call in enumerate(nodes[name], first.get(name, 0) if layer.network else 0)
    }
    return Network(ports, calls, results, _keys(outputs))


def _keys(ports: Any) -> list[str] | None:
    is_flat = isinstance(ports, dict) and all(isinstance(x, Reference) for x in ports.values())
    return sorted(ports) if is_flat else None


def references(call: Invocation) -> list[Reference]:
    return [leaf for leaf in flatten([call.args, call.kwargs]) if isinstance(leaf, Reference)]


def _first_numbers(used: Sequence[Reference]) -> dict[str, int]:
    """Keras 2 counts a nested model's calls from 0 or from 1, by how it was built. Every call is used somewhere."""
    return {x.layer: x.call for x in sorted(used, reverse=True)}


def _call(layer: Layer, node: Any) -> Invocation:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return Invocation(layer, node["args"], node["kwargs"])
    # Keras 2 saves only the first argument by position, and repeats the others beside each of its tensors.
    kwargs: Config = {}
    argument = _with_references(node, kwargs)
    single = isinstance(argument, list) and len(argument) == 1
    return Invocation(layer, argument if single else [argument], _with_references(kwargs))


def _with_references(item: Any, kwargs: Config | None = None) -> Any:
    match item:
        case [str(name), int(call), result, *rest] if len(rest) <= 1 and not isinstance(item, Reference):
            if rest and kwargs is not None:
                kwargs.update(rest[0])
            return result if name == CONSTANT else Reference(name, call, result)
        case list():
            return [_with_references(part, kwargs) for part in item]
        case dict():
            return {key: _with_references(part, kwargs) for key, part in item.items()}
    return item
