"""A graph to text."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from textwrap import indent
from typing import Any

import numpy as np

from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.types import Array, Quantization, TensorType

MAGIC = "tinycc-ir"
VERSION = 1
PLAIN_NAME = r"[A-Za-z0-9_./]*"
ELIDED = "..."
LONGEST_LIST = 32
"""Data with more elements than this is in base64, or is elided."""


def to_text(graph: Graph, weights: bool = True) -> str:
    """ASCII text that parses back to `graph`. Without `weights` it is only for reading: large data is left out."""
    return f"{MAGIC} {VERSION}\n{_Printer(weights).graph(graph)}"


class _Printer:
    def __init__(self, weights: bool) -> None:
        self.weights = weights
        self.labels: dict[Value, str] = {}
        self.namesakes: Counter[str] = Counter()

    def graph(self, graph: Graph) -> str:
        return "".join(f"{line}\n" for line in self.lines(graph))

    def lines(self, graph: Graph) -> Iterator[str]:
        if graph.simulates_quantization:
            yield "simulated"
        for value in graph.inputs:
            yield f"input {self.define(value)}"
        for state in graph.states:
            yield f"state {self.define(state.value)} = {self.data(state.initial)}"
        for node in graph.nodes:
            yield from self.new_constants(*node.inputs)
            results = ", ".join(map(self.define, node.outputs))
            arguments = [*(self.labels[value] for value in node.inputs), *self.attributes(node.op)]
            yield f"{results} = {node.op.mnemonic}({', '.join(arguments)})"
        yield from self.new_constants(*graph.results)
        for state in graph.states:
            yield f"update {self.labels[state.value]} = {self.labels[state.update]}"
        for value in graph.outputs:
            yield f"output {self.labels[value]}"

    def new_constants(self, *values: Value) -> Iterator[str]:
        for value in values:
            if value not in self.labels:
                yield f"const {self.define(value)} = {self.data(value.array)}"

    def define(self, value: Value) -> str:
        name, earlier = value.name, self.namesakes[value.name]
        self.namesakes[name] += 1
        spelling = name if re.fullmatch(PLAIN_NAME, name) else json.dumps(name)
        self.labels[value] = f"%{spelling}#{earlier}" if earlier or not name else f"%{spelling}"
        return f"{self.labels[value]}: {self.type(value.type)}"

    def type(self, type: TensorType) -> str:
        rest = ", ".join(self.attributes(type, leave_out=("shape", "dtype", "quant")))
        quant = f"<{self.quantization(type.quant)}>" if type.quant else ""
        return f"{type.dtype}[{','.join(map(str, type.shape))}]{quant}" + (f"({rest})" if rest else "")

    def quantization(self, quant: Quantization) -> str:
        if quant.axis is None:
            return f"{np.float32(quant.scales[0])!s}, {quant.zero_points[0]}"
        if len(quant.scales) > LONGEST_LIST and not self.weights:
            return f"{ELIDED}, axis={quant.axis}"
        scales = tuple(np.array(quant.scales, np.float32))
        return f"{self.literal(scales)}, {self.literal(quant.zero_points)}, axis={quant.axis}"

    def data(self, array: Array) -> str:
        if array.size <= LONGEST_LIST:
            return f"[{', '.join(map(self.literal, array.flat))}]"
        if not self.weights:
            return ELIDED
        return f'"{base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()}"'

    def attributes(self, record: Any, leave_out: tuple[str, ...] = ()) -> Iterator[str]:
        for field in fields(record):
            value = getattr(record, field.name)
            if field.name not in leave_out and (field.default is MISSING or value != field.default):
                yield f"{field.name}={self.literal(value)}"

    def literal(self, value: Any) -> str:
        if isinstance(value, Graph):
            return f"{{\n{indent(self.graph(value), '  ')}}}"
        if is_dataclass(value):
            return f"{type(value).__name__}({', '.join(self.attributes(value))})"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.literal, value))})"
        return json.dumps(value) if isinstance(value, str) else str(value).lower()
