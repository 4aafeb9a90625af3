"""The models that TFLM refuses by design, or runs with wrong results and no complaint."""

import math
from collections.abc import Callable

from tinycc.compiler.graph import Graph
from tinycc.frontends.tflite.reader import FileOperator, ModelFile

_WEIGHTED = {"BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF", "TRANSPOSE_CONV"}
_WEIGHTED |= {"LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"}
_TANH = 4


def _rescales(operator: FileOperator) -> bool:
    return any(tensor.quant != operator.outputs[0].quant for tensor in operator.operands)


def _has(operator: FileOperator, *elements: str) -> bool:
    return {tensor.element for tensor in operator.operands}.issuperset(elements)


def _clamps_above_its_range(operator: FileOperator) -> bool:
    quant, activation = operator.outputs[0].quant, operator.options.get("fused_activation_function")
    return bool(quant and activation and (activation, quant.zero_points) != (1, (-128,)))


def _is_unusual_lstm(operator: FileOperator) -> bool:
    per_channel = any(x.element == "int8" and x.quant and x.quant.axis is not None for x in operator.operands)
    return per_channel or operator.options.get("fused_activation_function") != _TANH


def _is_unusual_space_to_batch(operator: FileOperator) -> bool:
    """TFLM keeps a dynamic batch at 1, and pads with the stored 0 in place of the zero point."""
    return None in operator.outputs[0].signature or _has_zero_point(operator)


def _has_zero_point(operator: FileOperator) -> bool:
    quant = operator.operands[0].quant
    return bool(quant and any(quant.zero_points))


def _shifts_too_far(operator: FileOperator) -> bool:
    scales = [tensor.quant.scales[0] for tensor in (*operator.operands, *operator.outputs) if tensor.quant]
    return len(scales) == 3 and scales[0] / (scales[1] * scales[2]) < 64


_SHARED_FAULTS: dict[str, Callable[[FileOperator], object]] = {
    "ADD_N": _has_zero_point,  # Both runtimes subtract it once too often,
    "DIV": _shifts_too_far,  # shift a small dividend right by more than 31 bits,
    "LOCAL_RESPONSE_NORMALIZATION": lambda operator: True,  # and leave out the last channel of each window.
}

_FAULTS: dict[str, tuple[Callable[[FileOperator], object], str]] = {
    "CONCATENATION": (_rescales, "ignores the scales of what it concatenates"),
    "DEPTHWISE_CONV_2D": (lambda operator: _has(operator, "int16", "int32"), "reads an int32 bias as int64"),
    "RELU6": (_rescales, "ignores the scale of a RELU6's result"),
    "SPACE_TO_BATCH_ND": (_is_unusual_space_to_batch, "is wrong on this way of writing a dilated convolution"),
    "STRIDED_SLICE": (
        lambda operator: any(map(operator.options.get, ("ellipsis_mask", "new_axis_mask", "offset"))),
        "ignores some options of a strided slice",
    ),
    "SVDF": (_clamps_above_its_range, "ignores an integer SVDF's activation"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (_is_unusual_lstm, "ignores an LSTM's activation and per-channel scales"),
}


def is_hybrid(file: ModelFile) -> bool:
    """Whether a layer has float input and integer weights."""
    return any(
        x.kind in _WEIGHTED and (_has(x, "float32", "int8") or _has(x, "float32", "int4")) for x in file.operators()
    )


def wrong_in_both(file: ModelFile) -> set[str]:
    """The names of the tensors that neither TFLM nor LiteRT's reference kernels compute rightly."""
    return {x.name for x in file.operators() if x.kind in _SHARED_FAULTS and _SHARED_FAULTS[x.kind](x)}


def tflm_fault(file: ModelFile, graph: Graph) -> str:
    """What makes TFLM no reference for the model that was imported as `graph`, if anything."""
    if is_hybrid(file):
        return "does not run hybrid models"
    for operator in file.operators():
        applies, fault = _FAULTS.get(operator.kind, (lambda operator: False, ""))
        if applies(operator):
            return fault
        if _has(operator, "float16") or (_has(operator, "uint8") and operator.kind not in ("QUANTIZE", "DEQUANTIZE")):
            return "does not compute with uint8 or float16"
    declared = {tensor.name: math.prod(tensor.shape) for tensor in file.subgraphs[0].tensors}
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    grows = any(None in tensor.signature for subgraph in file.subgraphs[1:] for tensor in subgraph.tensors)
    if grows or any(declared.get(value.name, value.type.size) != value.type.size for value in values):
        return "keeps the shapes in the file, which are not those of this model"
    return ""
