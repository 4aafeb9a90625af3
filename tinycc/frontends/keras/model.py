"""A Keras model as a tree of layers, whichever version wrote it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinycc.compiler.types import Array

Config = dict[str, Any]
Release = tuple[int, ...]

MODELS = ("Functional", "Model", "Sequential", "Pipeline")
RECURRENT_LAYERS = ("LSTM", "GRU", "SimpleRNN")


class Reference(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


@dataclass(frozen=True)
class Invocation:
    """A call of a layer, with references among its arguments."""

    layer: "Layer"
    args: list[Any]
    kwargs: Config


@dataclass(frozen=True)
class Port:
    name: str
    shape: list[int | None] | None
    dtype: str
    key: str = ""
    """What it is called in a dictionary of inputs."""


@dataclass(frozen=True)
class Network:
    """How a model's layers are wired. Calls are keyed by the layer's name and the call's number."""

    inputs: list[Port]
    calls: dict[tuple[str, int], Invocation]
    outputs: list[Reference]
    output_keys: list[str] | None = None
    """If the model returns a dictionary of tensors."""


@dataclass(eq=False)
class Layer:
    """A layer, an operation or a whole model. `config` holds the settings that its lowering must understand."""

    kind: str
    name: str
    config: Config
    version: int
    trainable: bool = True
    children: dict[str, "Layer | list[Layer]"] = field(default_factory=dict)
    """By the attribute that holds them in Keras, in the order in which Keras lists their weights."""
    network: Network | None = None
    variables: list[str] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)

    def child(self, attribute: str) -> "Layer":
        child = self.children[attribute]
        assert isinstance(child, Layer)
        return child

    def sublayers(self) -> list["Layer"]:
        return [child for children in self.children.values() for child in as_list(children)]

    def walk(self) -> Iterator["Layer"]:
        """This layer and all inside it, each once."""
        seen, pending = set(), [self]
        while pending:
            if (layer := pending.pop()) not in seen:
                seen.add(layer)
                pending.extend(reversed(layer.sublayers()))
                yield layer


def as_list(items: Any) -> list[Any]:
    return items if isinstance(items, list) else [items]


def flatten(structure: Any) -> list[Any]:
    """The leaves of nested lists and dictionaries, in Keras's order."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    return [leaf for item in structure for leaf in flatten(item)] if isinstance(structure, list) else [structure]


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, dict):
        return {key: map_leaves(function, item) for key, item in structure.items()}
    return [map_leaves(function, item) for item in structure] if isinstance(structure, list) else function(structure)
