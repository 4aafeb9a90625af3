"""Parses the flatbuffer, trusting none of its lengths and indices."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from tinycc.compiler import limits
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, Quantization
from tinycc.errors import ModelError
from tinycc.frontends.importing import C_SUFFIXES
from tinycc.frontends.tflite.c_array import model_in_source
from tinycc.frontends.tflite.model_file import FileOperator, FileTensor, ModelFile, Sparsity, Subgraph

SCHEMA_VERSION = 3
ABSENT = -1
"""The index of an optional operand that is left out."""
TENSORS_PER_OPERATOR = 10
NEWER_FIELDS = 8
"""How many slots past an options table's known ones are checked to be empty."""
BUILTIN_CODE_SLOT = 10
"""Where an operator code's vtable has the offset of `builtin_code`."""
LEAST_SCALE = float(np.finfo(np.float32).tiny)
"""In place of the scale 0, which older converters give to a channel or a tensor of zeros."""


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = _names(tflite.BuiltinOperator)
OPTION_TABLES = _names(tflite.BuiltinOptions)
ELEMENT_NAMES = _names(tflite.TensorType)


def read(path: Path) -> ModelFile:
    content = model_in_source(path) if path.suffix.lower() in C_SUFFIXES else path.read_bytes()
    require(content[4:8] == b"TFL3", f"{path} is not a TFLite model; export it with TensorFlow Lite's converter")
    try:
        return _Reader(content).model()
    except (struct.error, IndexError, KeyError, OverflowError, TypeError, ValueError):
        raise ModelError(f"{path} is truncated or damaged; copy or export it again") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.bytes = np.frombuffer(content, np.uint8)
        self.root = tflite.Model.GetRootAs(content)
        self.names: set[str] = set()
        self.tables_read = 0
        self.bytes_copied = 0
        self.has_appended_data = False

    def model(self) -> ModelFile:
        root = self.root
        require(root.Version() == SCHEMA_VERSION, f"the model has schema version {root.Version()}; export it again")
        metadata = {entry.Name() for entry in self.tables(root, "Metadata")}
        require(b"COMPRESSION_METADATA" not in metadata, "the model's weights are packed for TFLM; give the original")
        require(root.SubgraphsLength(), "the model is empty; export it again")
        limits.check_limit("the number of operators", root.Subgraphs(0).OperatorsLength(), limits.OPERATORS)
        kinds = [_kind(code) for code in self.tables(root, "OperatorCodes")]
        buffers = [self.data(x, "Data", x.Offset(), x.Size()) for x in self.tables(root, "Buffers")] or [self.bytes[:0]]
        subgraphs = [self.subgraph(subgraph, kinds) for subgraph in self.tables(root, "Subgraphs")]
        _expect(all(tensor.buffer < len(buffers) for subgraph in subgraphs for tensor in subgraph.tensors))
        return ModelFile(self.bytes, subgraphs, buffers, self.has_appended_data)

    def tables(self, parent: Any, field: str) -> Iterator[Any]:
        count = getattr(parent, f"{field}Length")()
        _expect(4 * count <= self.bytes.size)
        self.tables_read += count
        limits.check_limit("the number of entries", self.tables_read, TENSORS_PER_OPERATOR * limits.OPERATORS)
        return map(getattr(parent, field), range(count))

    def count_copy(self, size: int) -> None:
        """Tables may share one vector, so a small file can ask for any amount of copying."""
        self.bytes_copied += size
        require(self.bytes_copied < 4 * self.bytes.size + (1 << 20), "the model's tables overlap; export it again")

    def numbers(self, parent: Any, field: str) -> tuple[Any, ...]:
        vector = _vector(parent, field)
        self.count_copy(vector.nbytes)
        return tuple(vector.tolist())

    def data(self, table: Any, field: str, offset: int, size: int) -> Array:
        """An offset of 0 or 1 means that the data is in the table; any other, that it follows the flatbuffer."""
        if offset <= 1:
            return _vector(table, field)
        _expect(offset + size <= self.bytes.size)
        self.has_appended_data = True
        return self.bytes[offset:][:size]

    def subgraph(self, subgraph: Any, kinds: list[str]) -> Subgraph:
        tensors: dict[int, FileTensor] = {}
        for index, table in enumerate(self.tables(subgraph, "Tensors")):
            name = (table.Name() or b"").decode(errors="replace") or f"tensor_{index}"
            self.count_copy(len(name))
            while name in self.names:
                name += f"_{len(self.names)}"
            self.names.add(name)
            tensors[index] = self.tensor(table, name)

        def pick(parent: Any, field: str) -> tuple[FileTensor, ...]:
            return tuple(tensors[index] for index in self.numbers(parent, field))

        operators = [
            FileOperator(
                kinds[table.OpcodeIndex()],
                tuple(None if index == ABSENT else tensors[index] for index in self.numbers(table, "Inputs")),
                pick(table, "Outputs"),
                self.options(table),
                self.data(table, "CustomOptions", table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()),
            )
            for table in self.tables(subgraph, "Operators")
        ]
        return Subgraph(list(tensors.values()), pick(subgraph, "Inputs"), pick(subgraph, "Outputs"), operators)

    def tensor(self, table: Any, name: str) -> FileTensor:
        shape, signature = self.numbers(table, "Shape"), self.numbers(table, "ShapeSignature")
        if len(signature) != len(shape):
            signature = shape
        element = ELEMENT_NAMES.get(table.Type(), f"type {table.Type()}").lower()
        return FileTensor(
            name,
            shape,
            tuple(None if mark < 0 else length for mark, length in zip(signature, shape, strict=True)),
            element,
            self.quantization(table.Quantization(), name, element),
            table.Buffer(),
            table.IsVariable(),
            self.sparsity(table.Sparsity()),
        )

    def quantization(self, table: Any, name: str, element: str) -> Quantization | None:
        if table is None:
            return None
        require(not table.DetailsType(), f"tensor {name!r} has custom or blockwise scales; quantize it per channel")
        scales, zero_points = self.numbers(table, "Scale"), self.numbers(table, "ZeroPoint") or (0,)
        if not scales or not (any(scales) or element in ("int8", "int16")):
            return None
        scales = tuple(scale or LEAST_SCALE for scale in scales)
        if len(scales) == 1:
            return Quantization(scales, zero_points[:1])
        zero_points = zero_points * len(scales) if len(zero_points) == 1 else zero_points
        return Quantization(scales, zero_points, table.QuantizedDimension())

    def sparsity(self, table: Any) -> Sparsity | None:
        if table is None:
            return None
        levels = [
            level.DenseSize()
            if level.Format() == tflite.DimensionType.DENSE
            else (_index_vector(level, "ArraySegments"), _index_vector(level, "ArrayIndices"))
            for level in self.tables(table, "DimMetadata")
        ]
        return Sparsity(self.numbers(table, "TraversalOrder"), self.numbers(table, "BlockMap"), tuple(levels))

    def options(self, operator: Any) -> dict[str, Any]:
        stored, kind = operator.BuiltinOptions(), OPTION_TABLES.get(operator.BuiltinOptionsType(), "NONE")
        if operator.BuiltinOptions2Type() == tflite.BuiltinOptions2.StableHLOCompositeOptions:
            stored, kind = operator.BuiltinOptions2(), "StableHLOCompositeOptions"
        if stored is None or kind == "NONE":
            return {}
        table = getattr(tflite, kind)()
        table.Init(stored.Bytes, stored.Pos)
        if any(stored.Offset(4 + 2 * (_field_count(kind) + slot)) for slot in range(NEWER_FIELDS)):
            raise ModelError(f"the model sets a field of {kind} that is newer than tinycc; convert it without that")
        return {
            name: self.numbers(table, field) if hasattr(table, f"{field}AsNumpy") else getattr(table, field)()
            for name, field in _fields(kind).items()
        }


def _expect(condition: bool) -> None:
    """Fails as the generated reader does on a damaged file."""
    if not condition:
        raise ValueError


@cache
def _field_count(kind: str) -> int:
    """Deprecated fields too, which have a slot but no method."""
    counts: list[int] = []
    getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


@cache
def _fields(kind: str) -> dict[str, str]:
    """A table's fields as the schema spells them, and the generated methods that read them."""
    helpers = re.compile("_|GetRoot|Init$|.*(HasIdentifier|IsNone|Length|AsNumpy)$")
    methods = [method for method in vars(getattr(tflite, kind)) if not helpers.match(method)]
    return {re.sub("(?<=.)(?=[A-Z])", "_", method).lower(): method for method in methods}


def _kind(code: Any) -> str:
    """Writers set the old field, the new one or both. The package's `BuiltinCode()` hides a new one under 127."""
    number = max(code._tab.GetSlot(BUILTIN_CODE_SLOT, 0, Int32Flags), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"CUSTOM:{(code.CustomCode() or b'')[:100].decode(errors='replace')}"
    return OPERATOR_NAMES.get(number, f"operator {number}")


def _vector(parent: Any, field: str) -> Array:
    vector = getattr(parent, f"{field}AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.empty(0, np.uint8)


def _index_vector(level: Any, field: str) -> Array:
    stored = getattr(level, field)()
    _expect(stored is not None)
    table = getattr(tflite, _names(tflite.SparseIndexVector)[getattr(level, f"{field}Type")()], tflite.Int32Vector)()
    table.Init(stored.Bytes, stored.Pos)
    return _vector(table, "Values")
