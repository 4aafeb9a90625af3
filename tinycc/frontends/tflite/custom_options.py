"""The options of custom operators: a FlexBuffer map or, for TensorFlow's own Flex operators, a NodeDef."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from flatbuffers import flexbuffers

from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError
from tinycc.frontends.tflite.model_file import FileOperator

MOST_OPTIONS = 64
NODE_SCHEMA = """
name: "node"
message_type { name: "Node" field { name: "attr" number: 5 label: LABEL_REPEATED type_name: "Entry" } }
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type_name: "Attribute" }
}
message_type {
  name: "Attribute"
  field { name: "list" number: 1 type_name: "List" }
  field { name: "s" number: 2 type: TYPE_BYTES }
  field { name: "i" number: 3 type: TYPE_INT64 }
  field { name: "f" number: 4 type: TYPE_FLOAT }
  field { name: "b" number: 5 type: TYPE_BOOL }
}
message_type { name: "List" field { name: "i" number: 3 label: LABEL_REPEATED type: TYPE_INT64 } }
"""
"""The part of a NodeDef that is read, so that TensorFlow is not needed."""


@contextmanager
def _decoding(*errors: type[Exception]) -> Iterator[None]:
    errors += (struct.error, LookupError, OverflowError, TypeError, ValueError)
    try:
        yield
    except errors:
        raise ModelError("its options are missing or damaged; convert the model again") from None


def numbers(operator: FileOperator) -> dict[str, float]:
    """Of a FlexBuffer map. Names that start with an underscore are the converter's notes to itself."""
    with _decoding():
        entries = flexbuffers.GetRoot(operator.custom_options.tobytes()).AsMap
        require(len(entries) <= MOST_OPTIONS, "it has too many options")
        return {name: entries[name].AsFloat for key in entries.Keys if not (name := key.AsKey).startswith("_")}


def flex_attributes(operator: FileOperator) -> dict[str, Any]:
    """Those that are numbers, text or lists of integers. The FlexBuffer holds the operator's name and its NodeDef."""
    from google.protobuf.message import DecodeError

    with _decoding(DecodeError):
        node = _node_class().FromString(
            flexbuffers.GetRoot(operator.custom_options.tobytes()).AsVector[1].AsStringBytes
        )
        return {
            entry.key.decode(): tuple(value.i) if field.name == "list" else value
            for entry in node.attr
            for field, value in entry.value.ListFields()
        }


@cache
def _node_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    return message_factory.GetMessages([text_format.Parse(NODE_SCHEMA, descriptor_pb2.FileDescriptorProto())])["Node"]
