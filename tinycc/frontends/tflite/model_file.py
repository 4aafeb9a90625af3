"""A .tflite file as plain data. Every index in it has been checked, and its constants are views of the file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tinycc.compiler.types import Array, Quantization, Shape

LIST, COMPLEX = "variant", "complex64"
"""The `element` of a list of tensors, and of a complex tensor."""


@dataclass(frozen=True)
class Sparsity:
    """Levels in traversal order: a length if dense, else the segments and indices of compressed rows."""

    order: tuple[int, ...]
    block_axes: tuple[int, ...]
    levels: tuple[int | tuple[Array, Array], ...]


@dataclass(frozen=True, eq=False)
class FileTensor:
    """Its name is unique in the file. Dimensions in `signature` are `None` where they are dynamic."""

    name: str
    shape: Shape
    signature: tuple[int | None, ...]
    element: str
    quant: Quantization | None
    buffer: int
    is_variable: bool
    sparsity: Sparsity | None


@dataclass(frozen=True, eq=False)
class FileOperator:
    """Options have the schema's names, such as `stride_w`."""

    kind: str
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    options: Mapping[str, Any]
    custom_options: Array

    @property
    def operands(self) -> list[FileTensor]:
        return [tensor for tensor in self.inputs if tensor]

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else self.kind

    @property
    def called_subgraphs(self) -> set[int]:
        return {index for name, index in self.options.items() if name.endswith("_subgraph_index")}


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: list[FileTensor]
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: list[FileOperator]


@dataclass(frozen=True)
class ModelFile:
    """The first subgraph is the model; the others are the bodies of its control flow."""

    content: Array
    subgraphs: list[Subgraph]
    buffers: list[Array]
    has_appended_data: bool
    """Whether some of it lies past the end of the flatbuffer."""

    def operators(self, initializers: bool = True) -> Iterator[FileOperator]:
        """Those that the model can reach. A file may also hold other signatures, such as one for training."""
        pending, seen = [0], {0}
        while pending:
            for operator in self.subgraphs[pending.pop()].operators:
                yield operator
                if operator.kind == "CALL_ONCE" and not initializers:
                    continue
                pending += sorted(
                    index for index in operator.called_subgraphs - seen if 0 < index < len(self.subgraphs)
                )
                seen |= operator.called_subgraphs
