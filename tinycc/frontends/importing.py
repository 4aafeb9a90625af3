"""What every front end is told, and how it refuses a model."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.types import DType, Quantization, Shape, TensorType
from tinycc.errors import ModelError

LAYERS_NAMED = 5
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino")
"""Of source files, which may hold a TFLite model as an array."""


@dataclass(frozen=True)
class ImportOptions:
    """Inputs are keyed by name, or by position as a decimal string."""

    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    input_values: Mapping[str, ArrayLike] = field(default_factory=dict)
    trust_model: bool = False

    def check_names(self, names: Sequence[str]) -> None:
        """Refuse a key that matches none of the model's inputs."""
        for key in (*self.input_shapes, *self.input_values):
            if key not in (*names, *map(str, range(len(names)))):
                known = ", ".join(f"{index} ({name!r})" for index, name in enumerate(names))
                raise ModelError(f"the model has no input {key!r}; its inputs are {known}")

    def given_shape(self, index: int, name: str) -> Shape | None:
        return self.input_shapes.get(name, self.input_shapes.get(str(index)))

    def declare_input(
        self,
        builder: Builder,
        index: int,
        name: str,
        declared: Sequence[int | None],
        dtype: DType,
        quant: Quantization | None = None,
        defaults: Sequence[int | None] | None = None,
    ) -> Value:
        """A port, or the constant it is pinned to. Dimensions that are `None` are dynamic.

        `defaults` is the shape if the user gives none, with `None` where only the user can know. Usually that is every
        dynamic dimension but the batch.
        """
        shape = self.given_shape(index, name)
        if shape is None:
            shape = _known_shape(name, with_batch_of_one(declared) if defaults is None else defaults)
        elif len(shape) != len(declared) or any(a not in (None, b) for a, b in zip(declared, shape, strict=True)):
            pattern = ",".join("any" if length is None else str(length) for length in declared)
            raise ModelError(f"input {name!r} has the shape {pattern}, which --input-shape {list(shape)} does not fit")
        pinned = self.input_values.get(name, self.input_values.get(str(index)))
        if pinned is None:
            return builder.input(name, TensorType(tuple(map(int, shape)), dtype, quant))
        given = np.asarray(pinned)
        data = given.astype(dtype.numpy)
        if given.size not in (1, np.prod(shape)) or not (dtype.is_float or np.array_equal(given, data)):
            raise ModelError(f"--input-value for {name!r} must be one {dtype}, or as many as the shape {list(shape)}")
        return Value.constant(np.resize(data, shape), name, quant)


def with_batch_of_one(declared: Sequence[int | None]) -> list[int | None]:
    """The first of several axes is taken for the batch. A lone axis is as likely the length of a signal."""
    return [1, *declared[1:]] if len(declared) > 1 and declared[0] is None else list(declared)


def _known_shape(name: str, lengths: Sequence[int | None]) -> Shape:
    known = tuple(length for length in lengths if length is not None)
    if len(known) < len(lengths):
        pattern = ",".join("?" if length is None else str(length) for length in lengths)
        way_out = f"give --input-shape {shlex.quote(f'{name}={pattern}')} with a length for each ?"
        raise ModelError(f"the model does not fix the size of input {name!r}, and static code needs one; {way_out}")
    return known


class UnsupportedLayers:
    """Collects all that a model uses and tinycc cannot compile, so that one error lists it all."""

    def __init__(self) -> None:
        self._layers: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, layer: str) -> None:
        self._layers[reason].append(layer)

    def raise_if_any(self, way_out: str = "Replace them with operators listed in docs/operators.md.") -> None:
        if self._layers:
            lines = [f"  {reason}: in {_some(layers)}" for reason, layers in self._layers.items()]
            raise ModelError("\n".join(["the model has layers that tinycc cannot compile:", *lines, way_out]))


def _some(layers: Iterable[str]) -> str:
    names = [repr(name) for name in layers]
    rest = len(names) - LAYERS_NAMED
    return ", ".join(names[:LAYERS_NAMED]) + (f" and {rest} more" if rest > 0 else "")
