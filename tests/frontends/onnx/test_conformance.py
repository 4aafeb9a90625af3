"""Each of the onnx package's own node cases gives the numbers that it expects, or is refused."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test.case import node

from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError
from tinycc.frontends.onnx import SUPPORTED, import_model
from tinycc.frontends.onnx.nodes import kind_of
from tinycc.validation.comparison import peak

FLOAT_NOISE = 1e-6
ROUNDING = 2.0**-23
"""Of the largest result. A fast Fourier transform leaves that much where the result is zero."""
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""It counts what ceil_mode adds as padding, unlike the other cases, onnxruntime and PyTorch."""
ONLY_REFUSED_FORMS = {"Loop", "ReverseSequence"}


def as_array(given):
    """Doubles are narrowed, as in the model. A sequence or an optional, which no port can be, is None."""
    if not isinstance(given, TensorProto | np.ndarray | np.generic):
        return None
    x = numpy_helper.to_array(given) if isinstance(given, TensorProto) else np.asarray(given)
    return x.astype(np.float32) if x.dtype == np.float64 else x


def variant(case, computed, outputs):
    """The model with that many outputs, and with constants for all but its first `computed` inputs; and its sample."""
    model, sample = ModelProto.FromString(case.model.SerializeToString()), []
    del model.graph.output[outputs:]
    for port in (*model.graph.input, *model.graph.output):
        if port.type.tensor_type.elem_type == TensorProto.DOUBLE:
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    for index, (port, x) in enumerate(zip(model.graph.input, map(as_array, case.data_sets[0][0]), strict=True)):
        if x is not None and (index >= computed or not x.size):
            model.graph.initializer.append(numpy_helper.from_array(x, port.name))
        else:
            sample.append(x)
    return model, sample


def results(model, sample):
    try:
        graph = import_model(model)
        verify(graph)
    except ModelError:
        return []
    return Interpreter(graph).run(sample)


def is_expected(case, outputs):
    return all(
        (got.shape, got.dtype) == (expected.shape, expected.dtype)
        and np.allclose(
            got, expected, case.rtol, max(case.atol, FLOAT_NOISE, ROUNDING * peak(expected)), equal_nan=True
        )
        for got, expected in zip(outputs, map(as_array, case.data_sets[0][1]), strict=False)
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_node_cases_are_right_or_refused():
    wrong, was_imported = [], defaultdict(bool)
    for case in node.collect_testcases():
        graph = case.model.graph
        if case.name == DISPUTED or "_expanded" in case.name:  # Those repeat a case in other operators, slowly.
            continue
        counts = product({0, 1, len(graph.input)}, {1, len(graph.output)})
        runs = [results(*variant(case, *count)) for count in counts]
        wrong += [case.name for outputs in runs if not is_expected(case, outputs)]
        was_imported[kind_of(graph.node[0])] |= any(runs)
    assert not wrong
    assert {kind for kind in SUPPORTED & was_imported.keys() if not was_imported[kind]} <= ONLY_REFUSED_FORMS
