"""Turns a TFLite file into a graph, one operator at a time."""

from pathlib import Path

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph
from tinycc.frontends.importing import ImportOptions, UnsupportedLayers
from tinycc.frontends.tflite import contraction, elementwise, movement, reduction
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.layer import Scope, Session
from tinycc.frontends.tflite.reader import ModelFile, read

LOWERINGS = contraction.LOWERINGS | elementwise.LOWERINGS | movement.LOWERINGS | reduction.LOWERINGS
SUPPORTED = tuple(sorted(LOWERINGS))


def load(path: Path, options: ImportOptions) -> Graph:
    file = read(path)
    _refuse_unsupported(file)
    main = file.subgraphs[0]
    options.check_names([tensor.name for tensor in main.inputs])
    scope = Scope(Session(file, LOWERINGS), Builder())
    for index, tensor in enumerate(main.inputs):
        type = stored_type(tensor)
        port = options.declare_input(scope.builder, index, tensor.name, tensor.signature, type.dtype, type.quant)
        scope.bind(tensor, port)
    for operator in main.operators:
        scope.lower(operator)
    return scope.builder.finish(*map(scope.stored, main.outputs))


def _refuse_unsupported(file: ModelFile) -> None:
    unsupported = UnsupportedLayers()
    for subgraph in file.subgraphs:
        for operator in subgraph.operators:
            if operator.kind not in LOWERINGS:
                unsupported.add(operator.kind, operator.name)
    unsupported.raise_if_any()
