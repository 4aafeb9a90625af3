"""ONNX models in and out."""

from pathlib import Path

from tinycc.compiler.graph import Graph
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx.export.exporter import export
from tinycc.frontends.onnx.importer import import_model
from tinycc.frontends.onnx.lowerings import LOWERINGS
from tinycc.frontends.onnx.reading import read_model

__all__ = ["SUPPORTED", "export", "import_model", "load"]

SUPPORTED = frozenset(LOWERINGS)
"""The operators that can be imported. Those outside ONNX's own domain start with theirs."""


def load(path: Path, options: ImportOptions) -> Graph:
    return import_model(read_model(path), options)
