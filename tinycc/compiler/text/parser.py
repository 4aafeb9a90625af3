"""Text to a graph. The annotations of the IR's dataclasses say what may stand where, so nothing else gets in."""

import base64
import json
import re
import typing
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.graph import Graph, Node, State, Value
from tinycc.compiler.operators import OPERATORS
from tinycc.compiler.text.printer import ELIDED, MAGIC, PLAIN_NAME, VERSION
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.compiler.verifier import verify, verify_type
from tinycc.errors import ModelError

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_TOKEN = re.compile(rf"\s*+(%(?:{_STRING}|{PLAIN_NAME})(?:#\d+)?|{_STRING}|[\w.+-]+|.|$)")


@cache
def _field_types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, localns={"Graph": Graph})
    return {field.name: hints[field.name] for field in fields(kind)}


def read(path: Path) -> Graph:
    try:
        limits.check_limit(f"the size in bytes of {path}", path.stat().st_size, limits.FILE_BYTES)
        return parse(path.read_text(encoding="utf-8"))
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"cannot read {path} as tinycc IR: {error}") from None


def parse(text: str) -> Graph:
    """The verified graph that `text` describes."""
    parser = _Parser(text)
    try:
        graph = parser.file()
    except (ModelError, ValueError, TypeError, OverflowError) as error:
        line = text.count("\n", 0, parser.position) + 1
        raise ModelError(f"line {line} of the IR: {str(error)[:300]}") from None
    verify(graph)
    return graph


class _Parser:
    def __init__(self, text: str) -> None:
        self.matches = _TOKEN.finditer(text)
        self.next = next(self.matches)
        self.position = 0
        self.values: dict[str, Value] = {}
        self.depth = self.operators = 0

    @property
    def token(self) -> str:
        """The token that is next to be taken; empty at the end."""
        return self.next[1]

    def take(self) -> str:
        token, self.position = self.token, self.next.start(1)
        if not token:
            raise ModelError("it ends too early; the file may be cut short")
        self.next = next(self.matches)
        return token

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.take())

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if (found := self.take()) != token:
                raise ModelError(f"expected {token!r}, not {found!r}")

    def items(self, opening: str, item: Callable[[int], Any], closing: str) -> list[Any]:
        self.expect(opening)
        items: list[Any] = []
        while not self.accept(closing):
            self.expect(*[","] * bool(items))
            items.append(item(len(items)))
        return items

    def file(self) -> Graph:
        self.expect(MAGIC)
        if (version := self.take()) != str(VERSION):
            raise ModelError(f"it is version {version!r}, and this tinycc reads version {VERSION}; upgrade tinycc")
        return self.graph(end="")

    def graph(self, end: str) -> Graph:
        graph = Graph()
        waiting: dict[Value, State] = {}
        while self.token != end:
            if self.accept("simulated"):
                graph.simulates_quantization = True
            elif self.accept("input"):
                graph.inputs.append(self.define())
            elif self.accept("const"):
                constant = self.define()
                constant.data = self.data(constant.type)
            elif self.accept("state"):
                value = self.define()
                waiting[value] = State(value, self.data(value.type), value)
                graph.states.append(waiting[value])
            elif self.accept("update"):
                if not (state := waiting.pop(self.use(), None)):
                    raise ModelError("only a state can be updated, and only once")
                self.expect("=")
                state.update = self.use()
            elif self.accept("output"):
                graph.outputs.append(self.use())
            else:
                graph.nodes.append(self.node())
        if waiting:
            raise ModelError(f"the state {next(iter(waiting)).name!r} has no update")
        return graph

    def node(self) -> Node:
        self.operators += 1
        limits.check_limit("the number of operators", self.operators, limits.OPERATORS)
        outputs = [self.define()]
        while self.accept(","):
            outputs.append(self.define())
        self.expect("=")
        if (mnemonic := self.take()) not in OPERATORS:
            raise ModelError(f"there is no operator {mnemonic!r}")
        inputs: list[Value] = []
        op = self.record(OPERATORS[mnemonic], inputs)
        return Node(op, tuple(inputs), tuple(outputs))

    def define(self) -> Value:
        label = self.take()
        if not label.startswith("%") or label in self.values:
            raise ModelError(f"expected the name of a new value, not {label!r}")
        name = re.sub(r"#\d+$", "", label[1:])
        self.expect(":")
        self.values[label] = Value(json.loads(name) if name.startswith('"') else name, self.tensor_type())
        return self.values[label]

    def use(self) -> Value:
        if (label := self.take()) not in self.values:
            raise ModelError(f"{label!r} is not defined")
        return self.values[label]

    def tensor_type(self) -> TensorType:
        dtype = DType(self.take())
        shape = tuple(self.items("[", lambda _: self.literal(int), "]"))
        given: dict[str, Any] = {"shape": shape, "dtype": dtype, "quant": self.quantization()}
        type: TensorType = self.record(TensorType, **given) if self.token == "(" else TensorType(**given)
        verify_type(type)
        return type

    def quantization(self) -> Quantization | None:
        if not self.accept("<"):
            return None
        self.refuse_elision()
        per_axis = self.token == "("
        scales = self.literal(tuple[float, ...]) if per_axis else (self.literal(float),)
        self.expect(",")
        zero_points = self.literal(tuple[int, ...]) if per_axis else (self.literal(int),)
        self.expect(*[",", "axis", "="] * per_axis)
        axis = self.literal(int) if per_axis else None
        self.expect(">")
        return Quantization(scales, zero_points, axis)

    def data(self, type: TensorType) -> Array:
        self.expect("=")
        self.refuse_elision()
        dtype = type.dtype.numpy
        if self.token == "[":
            element = {"f": float, "b": bool}.get(dtype.kind, int)
            with np.errstate(over="ignore"):
                array = np.array(self.items("[", lambda _: self.literal(element), "]"), dtype)
        else:
            stored = np.dtype(np.uint8) if type.dtype == DType.BOOL else dtype.newbyteorder("<")
            array = np.frombuffer(base64.b64decode(self.literal(str), validate=True), stored).astype(dtype)
        return array.reshape(type.shape)

    def refuse_elision(self) -> None:
        if self.accept(ELIDED):
            raise ModelError("its weights were left out: it is a dump to read, not a saved model")

    def record(self, kind: type, operands: list[Value] | None = None, **given: Any) -> Any:
        """A dataclass, from its fields in brackets. Values among them are appended to `operands`."""

        def argument(_: int) -> None:
            if operands is not None and self.token.startswith("%"):
                return operands.append(self.use())
            if (name := self.take()) in given or name not in _field_types(kind):
                raise ModelError(f"{kind.__name__} cannot take {name!r} here")
            self.expect("=")
            given[name] = self.literal(_field_types(kind)[name])
            return None

        self.items("(", argument, ")")
        return kind(**given)

    def literal(self, kind: Any) -> Any:
        origin, members = typing.get_origin(kind), typing.get_args(kind)
        if origin in (UnionType, typing.Union):
            if NoneType in members and self.accept("none"):
                return None
            return self.literal(next((member for member in members if member.__name__ == self.token), members[0]))
        if origin is tuple:
            return self.sequence(members)
        if kind is Graph:
            return self.body()
        if isinstance(kind, type) and is_dataclass(kind):
            self.expect(kind.__name__)
            return self.record(kind)
        return _scalar(self.take(), kind)

    def sequence(self, members: tuple[Any, ...]) -> tuple[Any, ...]:
        any_length = members[-1] is ...
        items = self.items("(", lambda index: self.literal(members[0 if any_length else index % len(members)]), ")")
        if not any_length and len(items) != len(members):
            raise ModelError(f"expected {len(members)} items, not {len(items)}")
        return tuple(items)

    def body(self) -> Graph:
        self.depth += 1
        limits.check_limit("the nesting of loops", self.depth, limits.NESTING)
        self.expect("{")
        graph = self.graph(end="}")
        self.expect("}")
        self.depth -= 1
        return graph


def _scalar(token: str, kind: Any) -> Any:
    if kind is int or (kind is float and re.fullmatch(r"-?\d+", token)):
        return int(np.int64(token))
    if kind is float:
        return float(token)
    value = json.loads(token) if token in ("true", "false") or token.startswith('"') or token.isdigit() else None
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    if value in typing.get_args(kind) if typing.get_origin(kind) is Literal else type(value) is kind:
        return value
    raise ModelError(f"{token!r} is not a {kind.__name__}{list(typing.get_args(kind)) or ''}")
