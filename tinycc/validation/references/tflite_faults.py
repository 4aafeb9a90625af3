"""The models that TFLM refuses by design, or runs with wrong results and no complaint."""

import math
from collections.abc import Callable, Iterable

import tflite

from tinycc.compiler.graph import Graph
from tinycc.frontends.tflite import detection
from tinycc.frontends.tflite.elementwise import GREATEST_SUM
from tinycc.frontends.tflite.model_file import FileOperator, ModelFile

_WEIGHTED = {"BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF", "TRANSPOSE_CONV"}
_WEIGHTED |= {"LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"}
_PER_CHANNEL = {"CONV_2D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
_ACTIVATIONS = tflite.ActivationFunctionType

Condition = Callable[[FileOperator], object]


def _rescales(operator: FileOperator) -> bool:
    return any(tensor.quant != operator.outputs[0].quant for tensor in operator.operands)


def _has(operator: FileOperator, *elements: str) -> bool:
    return {tensor.element for tensor in operator.operands}.issuperset(elements)


def _clamps_above_its_range(operator: FileOperator) -> bool:
    quant, activation = operator.outputs[0].quant, operator.options.get("fused_activation_function")
    return bool(quant and activation and (activation, quant.zero_points) != (_ACTIVATIONS.RELU, (-128,)))


def _has_scales_per_channel(operator: FileOperator) -> bool:
    """Those of a bias do not count: they follow from the others."""
    tensors = [x for x in (*operator.operands, *operator.outputs) if x.element not in ("int32", "int64")]
    return any(x.quant and x.quant.axis is not None for x in tensors)


def _is_unusual_lstm(operator: FileOperator) -> bool:
    return bool(operator.options.get("fused_activation_function") != _ACTIVATIONS.TANH)


def _is_unusual_space_to_batch(operator: FileOperator) -> bool:
    """TFLM keeps a dynamic batch at 1, and pads with the stored 0 in place of the zero point."""
    return None in operator.outputs[0].signature or _has_zero_point(operator)


def _has_zero_point(operator: FileOperator, operand: int = 0) -> bool:
    quant = operator.operands[operand].quant
    return bool(quant and any(quant.zero_points))


def _has_asymmetric_weights(operator: FileOperator) -> bool:
    return operator.operands[1].element == "int8" and _has_zero_point(operator, 1)


def _has_int32_bias_for_int16(operator: FileOperator) -> bool:
    bias = operator.operands[3 if operator.kind == "TRANSPOSE_CONV" else 2 :]
    return _has(operator, "int16") and any(tensor.element == "int32" for tensor in bias)


def _is_unusual_depthwise(operator: FileOperator) -> bool:
    x, weights = operator.operands[:2]
    multiplier = operator.options.get("depth_multiplier", 0)
    return _has_int32_bias_for_int16(operator) or tuple(n * multiplier for n in x.shape[-1:]) != weights.shape[-1:]


def _input_scale(operator: FileOperator) -> float:
    quant = operator.operands[0].quant
    return quant.scales[0] if quant else 0.0


def _is_coarse_int8(operator: FileOperator) -> bool:
    return _has(operator, "int8") and _input_scale(operator) >= 8


def _is_coarse_int16(operator: FileOperator) -> bool:
    return _has(operator, "int16") and _input_scale(operator) * operator.options["beta"] > 5


def _is_unusual_sum(operator: FileOperator) -> bool:
    """They subtract a zero point once too often, and overflow on more than 16 terms."""
    terms = len(operator.operands) if operator.kind == "ADD_N" else max(operator.operands[0].shape, default=1)
    return _has(operator, "int8") and (_has_zero_point(operator) or 255 * terms > GREATEST_SUM)


def _shifts_too_far(operator: FileOperator) -> bool:
    """They shift a small dividend right by more than 31 bits."""
    scales = [tensor.quant.scales[0] for tensor in (*operator.operands, *operator.outputs) if tensor.quant]
    return len(scales) == 3 and scales[0] / (scales[1] * scales[2]) < 64


_SHARED_FAULTS: dict[str, Condition] = {
    "ADD_N": _is_unusual_sum,
    "CONV_2D": _has_asymmetric_weights,  # They ignore the weights' zero point.
    "CUMSUM": _is_unusual_sum,
    "DEPTHWISE_CONV_2D": _has_asymmetric_weights,
    "DIV": _shifts_too_far,
    "LOCAL_RESPONSE_NORMALIZATION": lambda operator: True,  # LiteRT leaves out the last channel of each window.
    "REDUCE_PROD": _input_scale,  # LiteRT rounds a quantized product after each factor.
    "SOFTMAX": _is_coarse_int16,  # Their multiplier overflows.
    "TRANSPOSE_CONV": _has_asymmetric_weights,
    "ZEROS_LIKE": _has_zero_point,  # TFLM writes the stored 0.
}

_FAULTS: dict[str, tuple[Condition, str]] = {
    "CONCATENATION": (_rescales, "ignores the scales of what it concatenates"),
    "DEPTHWISE_CONV_2D": (_is_unusual_depthwise, "reads an int32 bias as int64, or trusts a wrong depth multiplier"),
    "LOGISTIC": (_is_coarse_int8, "saturates the logistic of zero at a coarse scale"),
    "RELU6": (_rescales, "ignores the scale of a RELU6's result"),
    "SPACE_TO_BATCH_ND": (_is_unusual_space_to_batch, "is wrong on this way of writing a dilated convolution"),
    "STRIDED_SLICE": (
        lambda operator: any(map(operator.options.get, ("ellipsis_mask", "new_axis_mask", "offset"))),
        "ignores some options of a strided slice",
    ),
    "SVDF": (_clamps_above_its_range, "ignores an integer SVDF's activation"),
    "TANH": (_is_coarse_int8, "saturates the tanh of zero at a coarse scale"),
    "TRANSPOSE_CONV": (_has_int32_bias_for_int16, "reads an int32 bias as int64"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (_is_unusual_lstm, "ignores an LSTM's activation"),
    detection.KIND: (
        lambda operator: not all(tensor.shape for tensor in operator.outputs),
        "leaves no room for detections whose shapes are not in the file",
    ),
}


def _results(operators: Iterable[FileOperator]) -> set[str]:
    return {tensor.name for operator in operators for tensor in operator.outputs}


def hybrid_results(file: ModelFile) -> set[str]:
    """Those of the layers with float input and integer weights, and of any loop or branch that may hold one."""
    weighted = [operator for operator in file.operators() if operator.kind in _WEIGHTED]
    hybrid = [x for x in weighted if _has(x, "float32", "int8") or _has(x, "float32", "int4")]
    callers = [operator for operator in file.operators() if operator.called_subgraphs]
    return _results([*hybrid, *callers]) if hybrid else set()


def partly_written(file: ModelFile) -> set[str]:
    """The tensors in which the runtimes leave stale entries, where tinycc has zeros: those past the last detection,
    and the energies outside their range, until those are cut off."""
    operators = list(file.operators())
    energies = {tensor for x in operators if x.kind == "CUSTOM:SignalEnergy" for tensor in x.outputs}
    casts = _results(x for x in operators if x.kind == "CAST" and not energies.isdisjoint(x.operands))
    detections = {tensor.name for x in operators if x.kind == detection.KIND for tensor in x.outputs[:3]}
    return detections | casts | {tensor.name for tensor in energies}


def wrong_in_both(file: ModelFile) -> set[str]:
    """The tensors that neither TFLM nor LiteRT's reference kernels compute rightly."""
    return _results(x for x in file.operators() if x.kind in _SHARED_FAULTS and _SHARED_FAULTS[x.kind](x))


def coarse_in_litert(file: ModelFile) -> set[str]:
    """The int16 inverse roots: LiteRT reads them from a table, which misses how steep they are near zero."""
    return _results(x for x in file.operators() if x.kind == "RSQRT" and _has(x, "int16"))


def tflm_fault(file: ModelFile, graph: Graph) -> str:
    """What makes TFLM no reference for the model that was imported as `graph`, if anything."""
    if hybrid_results(file):
        return "does not run hybrid models"
    if file.has_appended_data:
        return "ignores data that is stored past the flatbuffer"
    for operator in file.operators():
        applies, fault = _FAULTS.get(operator.kind, (lambda operator: False, ""))
        if applies(operator):
            return fault
        if operator.kind not in _PER_CHANNEL and _has_scales_per_channel(operator):
            return f"ignores per-channel scales in {operator.kind}"
        if _has(operator, "float64"):
            return "does not read float64"
        if any(tensor.sparsity for tensor in operator.operands):
            return "reads sparse weights as dense"
        if _has(operator, "float16") or (_has(operator, "uint8") and operator.kind not in ("QUANTIZE", "DEQUANTIZE")):
            return "does not compute with uint8 or float16"
    declared = {tensor.name: math.prod(tensor.shape) for tensor in file.subgraphs[0].tensors}
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    grows = any(None in tensor.signature for subgraph in file.subgraphs[1:] for tensor in subgraph.tensors)
    if grows or any(declared.get(value.name, value.type.size) != value.type.size for value in values):
        return "keeps the shapes in the file, which are not those of this model"
    return ""
