"""Lowers a tree of layers to a graph, by matching each layer's settings to the parameters of its lowering."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.operators import Reshape
from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions, UnsupportedLayers
from tinycc.frontends.keras import settings, weights
from tinycc.frontends.keras.archive import Archive
from tinycc.frontends.keras.call import Call, Rule, UnsupportedError, element_type, integer
from tinycc.frontends.keras.layers import RULES
from tinycc.frontends.keras.masks import Masks
from tinycc.frontends.keras.model import Config, Layer, Port, as_list
from tinycc.frontends.keras.parsing import Parser, decode

WAY_OUT = (
    "Use only layers listed in docs/operators.md. Or, if you trust the model's source, pass --trust-model "
    "to convert it with TensorFlow, which can run code from it."
)
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, StopIteration, TypeError, ValueError)
"""What Python raises when a value in the file is not of the kind that Keras writes there."""


class _LayerError(ModelError):
    """An error that already names its layer, or has been noted among the unsupported ones."""


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise ModelError(f"the model is not as Keras writes it ({error!r:.200}); save it again") from None


@cache
def _parameters(rule: Rule) -> frozenset[str]:
    return frozenset(inspect.signature(rule).parameters)


class Importer:
    def __init__(self, archive: Archive) -> None:
        self.masks = Masks(archive.release)
        self._archive = archive
        self._unsupported = UnsupportedLayers()
        self._stateful: set[Layer] = set()
        self._calls = 0

    def graph(self, options: ImportOptions) -> Graph:
        archive = self._archive
        model = Parser(archive.version, RULES).layer(decode(archive.config))
        for layer in model.walk():
            if layer.kind in RULES:
                self._understood(layer, layer.config)
            else:
                self.refuse(layer, layer.kind)
        self._raise_if_unsupported()
        if model.network is None:
            raise UnsupportedError(f"the file holds a {model.kind}, not a sequential or functional model. {WAY_OUT}")
        (weights.bind_by_name if archive.is_legacy else weights.bind_by_path)(model, archive.weights)

        builder, ports = Builder(), model.network.inputs
        options.check_names([port.name for port in ports])
        inputs = [_declare(builder, options, index, port) for index, port in enumerate(ports)]
        try:
            outputs = as_list(Call(self, builder, model).run(inputs))
        finally:
            # What was noted on the way is the likelier cause of any later error.
            self._raise_if_unsupported()
        if keys := model.network.output_keys:
            outputs = [builder.apply(Reshape(y.type.shape), y, name=key) for y, key in zip(outputs, keys, strict=True)]
        return builder.finish(*outputs)

    def invoke(self, call: Call, *args: Any, **kwargs: Any) -> Value | list[Value]:
        layer, builder = call.layer, call.builder
        self._calls += 1
        limits.check_limit("the number of layer calls", self._calls, 2 * limits.OPERATORS)
        outer_name, builder.layer_name = builder.layer_name, layer.name
        try:
            with np.errstate(all="ignore"):
                return self._lower(call, list(args), kwargs)
        except MALFORMED as error:
            self.refuse(layer, f"{layer.kind} with arguments or settings that do not fit it ({error!r:.200})")
            raise _LayerError from None
        except _LayerError:
            raise
        except ModelError as error:
            raise _LayerError(f"layer {layer.name!r} ({layer.kind}): {error}") from None
        finally:
            builder.layer_name = outer_name

    def _lower(self, call: Call, args: list[Any], kwargs: Config) -> Value | list[Value]:
        layer, rule = call.layer, RULES[call.layer.kind]
        if "forwarded" in _parameters(rule):  # A wrapper, whose arguments are for the layer inside it.
            result = rule(call, *args, **self._understood(layer, layer.config), **kwargs)
        else:
            result = rule(call, *args, **self._understood(layer, layer.config | kwargs))
        call.expect(self.masks.follow(layer, args, kwargs, result), "a masked input")
        return result

    def refuse(self, layer: Layer, reason: str) -> None:
        self._unsupported.add(reason, layer.name)

    def claim_state(self, layer: Layer) -> None:
        if layer in self._stateful:
            self.refuse(layer, "a stateful layer that is called more than once")
        self._stateful.add(layer)

    def _understood(self, layer: Layer, given: Config) -> Config:
        """The settings that the layer's lowering takes. Any other is refused, unless it cannot change the result."""
        parameters, taken = _parameters(RULES[layer.kind]), {}
        for key, value in given.items():
            name = key if key in parameters else settings.SYNONYMS.get(key)
            if name in parameters:
                taken[name] = value
            elif not settings.is_harmless(layer, key, value):
                self.refuse(layer, f"{layer.kind} with {key}={settings.describe(value)}")
        return taken

    def _raise_if_unsupported(self) -> None:
        try:
            self._unsupported.raise_if_any(WAY_OUT)
        except ModelError as error:
            raise UnsupportedError(str(error)) from None


def _declare(builder: Builder, options: ImportOptions, index: int, port: Port) -> Value:
    given = options.given_shape(index, port.name) or ()
    declared = [None if length is None else integer(length) for length in port.shape or [None] * len(given)]
    require(declared, f"the model does not record the shape of input {port.name!r}; give it with --input-shape")
    defaults = [declared[0] or 1, *declared[1:]]
    return options.declare_input(builder, index, port.name, declared, element_type(port.dtype), defaults=defaults)
