"""Turns a TFLite file into a graph, one operator at a time."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.rewrite import without_dead_nodes
from tinycc.compiler.types import TensorType
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions, UnsupportedLayers, with_batch_of_one
from tinycc.frontends.tflite import (
    audio,
    contraction,
    control_flow,
    detection,
    elementwise,
    flex,
    indexing,
    movement,
    recurrent,
    reduction,
    signal,
    space_to_batch,
    spectrum,
    svdf,
    tensor_lists,
)
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.layer import Layer
from tinycc.frontends.tflite.model_file import COMPLEX, FileOperator, FileTensor, ModelFile, Subgraph
from tinycc.frontends.tflite.reader import read
from tinycc.frontends.tflite.scope import Scope, Session, Variables

_FAMILIES = (
    audio,
    contraction,
    control_flow,
    detection,
    elementwise,
    flex,
    indexing,
    movement,
    recurrent,
    reduction,
    signal,
    space_to_batch,
    spectrum,
    svdf,
    tensor_lists,
)
_LOWERINGS = {kind: lowering for family in _FAMILIES for kind, lowering in family.LOWERINGS.items()}
SUPPORTED = tuple(sorted([*_LOWERINGS, *flex.BUILTINS]))

_PAD_SUPPRESSION = "Suppress boxes with tf.raw_ops.NonMaxSuppressionV4 and pad_to_max_output_size=True."
_WAYS_OUT = {
    "CUSTOM:FlexCombinedNonMaxSuppression": _PAD_SUPPRESSION,
    "CUSTOM:FlexNonMaxSuppression": _PAD_SUPPRESSION,
    "CUSTOM:ethos-u": "The model was compiled by Vela for an Ethos-U; give the .tflite file that Vela was given.",
    "CUSTOM:edgetpu": "The model was compiled for an Edge TPU; give the .tflite file that its compiler was given.",
    "CUSTOM:CIRCULAR_BUFFER": "Export the streaming model with resource variables for its state.",
    "CUSTOM:FlexTensorList": "Give the Keras file, or build its recurrent layers with unroll=True and convert again.",
    "CUSTOM:Flex": "Write those steps with the operators in docs/operators.md, or compute them outside the model.",
    "CUSTOM:Signal": "Compute the audio features outside the model, and compile the network that reads them.",
    "CUSTOM:TFLM_DECODE": "The model's weights are packed for TFLM; give the original.",
}
"""By how an operator's name starts."""


def load(path: Path, options: ImportOptions) -> Graph:
    file = read(path)
    _refuse_unsupported(file)
    main, builder = file.subgraphs[0], Builder()
    signal.refuse_unsigned([*main.inputs, *main.outputs])
    scope = Scope(Session(file, _lower), builder, Variables(builder))
    for tensor, port in zip(main.inputs, declare_inputs(builder, main, options), strict=True):
        scope.bind(tensor, port)
    with np.errstate(all="ignore"):
        scope.run(main.operators)
    return without_dead_nodes(builder.finish(*map(scope.stored, main.outputs)))


def declare_inputs(builder: Builder, main: Subgraph, options: ImportOptions) -> list[Value]:
    """A port for each of the file's inputs, or the constant that it is pinned to.

    As in TFLM, a dynamic dimension has the length that is stored beside it, unless the user gave another. But the
    converter stores 1 for a length that it does not know, which is right only for a batch.
    """
    options.check_names([tensor.name for tensor in main.inputs])
    ports = []
    for index, tensor in enumerate(main.inputs):
        type = _port_type(tensor, main)
        lengths = [
            stored if stored > 1 else fixed for stored, fixed in zip(tensor.shape, tensor.signature, strict=True)
        ]
        defaults = with_batch_of_one(lengths)
        ports.append(
            options.declare_input(builder, index, tensor.name, tensor.signature, type.dtype, type.quant, defaults)
        )
    return ports


def _port_type(tensor: FileTensor, main: Subgraph) -> TensorType:
    """A float64 input that is cast to float32 at once is a float32 port."""
    readers = (operator for operator in main.operators if tensor in operator.operands)
    casts = (x.kind == "CAST" and [y.element for y in x.outputs] == ["float32"] for x in readers)
    return stored_type(replace(tensor, element="float32") if tensor.element == "float64" and all(casts) else tensor)


def _lower(scope: Scope, operator: FileOperator) -> None:
    try:
        signal.check_unsigned(operator)
        layer = Layer(scope, operator)
        if operator.kind in flex.BUILTINS:
            layer = flex.BUILTINS[operator.kind](layer)
        lowering = _LOWERINGS[layer.operator.kind]
        if any(tensor.element == COMPLEX for tensor in (*operator.operands, *operator.outputs)):
            lowering = spectrum.OF_SPECTRA.get(layer.operator.kind, lowering)
        layer.lower(lowering)
    except ModelError as error:
        suppresses = operator.kind == "WHILE" and "non_max_suppression" in operator.name
        reason = f"its number of steps depends on the data. {_PAD_SUPPRESSION}" if suppresses else error
        raise ModelError(f"layer {operator.name!r} ({operator.kind}): {reason}") from None


def _refuse_unsupported(file: ModelFile) -> None:
    unsupported, ways_out = UnsupportedLayers(), []
    for operator in file.operators():
        if operator.kind not in SUPPORTED:
            unsupported.add(operator.kind, operator.name)
            ways_out += [text for start, text in _WAYS_OUT.items() if operator.kind.startswith(start)]
    unsupported.raise_if_any(*ways_out[:1])
