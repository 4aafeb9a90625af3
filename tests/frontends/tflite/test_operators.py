"""Every operator against TFLM, bit for bit, or against LiteRT where TFLM lacks it."""

import numpy as np
import pytest

import tinycc
from tests.frontends.tflite.catalog import CASES
from tests.frontends.tflite.layers import RandomModel
from tinycc.frontends.tflite import SUPPORTED

COPIES = 12
TESTED_AS_MODELS = {
    *("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE", "IF", "WHILE", "SHAPE", "DENSIFY"),
    *("LOCAL_RESPONSE_NORMALIZATION", "STABLEHLO_COMPOSITE"),
    *("CUSTOM:Convolution2DTransposeBias", "CUSTOM:TFLite_Detection_PostProcess"),
    *("CUSTOM:AudioSpectrogram", "CUSTOM:Mfcc", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator_agrees(case, agrees):
    agrees(case.model(copies=COPIES), case.runtime)


def test_no_supported_operator_goes_untested():
    """Flex and Signal operators have tests of their own."""
    tested = {kind for case in CASES for kind in case.model(copies=3).kinds} | TESTED_AS_MODELS
    assert tested == {kind for kind in SUPPORTED if not kind.startswith(("CUSTOM:Flex", "CUSTOM:Signal"))}


@pytest.mark.parametrize("options", [{}, {"updatable": True}, {"target": "cortex-m0plus"}])
def test_every_int16_inverse_root_has_tflms_bits(agrees, options):
    model, steps = RandomModel("int16"), np.arange(1 << 15, dtype=np.int16)
    for scale, result_scale in [(9.6e-5, 2.5e-4), (3e-6, 1.1e-3), (0.02, 2e-4)]:
        model.op("RSQRT", model.x(len(steps), quant=(scale, 0)), shape=steps.shape, quant=(result_scale, 0))
    graph = agrees(model, samples=[[steps] * 3])
    assert tinycc.compile(graph, **options).verify(*[steps] * 3, references=False)


def test_a_mask_of_minus_infinity_is_no_mismatch(agrees):
    model = RandomModel()
    mask = model.constant(np.triu(np.full((4, 4), -np.inf, np.float32), 1))
    model.op("SOFTMAX", model.op("ADD", model.x(4, 4), mask, shape=(4, 4)), shape=(4, 4), beta=1.0)
    agrees(model)


def test_maxima_and_minima_pass_over_nan(agrees):
    model = RandomModel()
    x = model.x(1, 4, 4, 5)
    model.op("MAX_POOL_2D", x, filter_height=2, filter_width=2, stride_h=2, stride_w=2)
    for end in ("MAX", "MIN"):
        model.op(f"REDUCE_{end}", x, [2], keep_dims=False)
        model.op(f"ARG_{end}", x, 2, dtype="int32", output_type=2)
    sample = np.where(np.eye(4, dtype=bool)[..., None], np.float32("nan"), model.data(x.shape))
    graph = agrees(model, samples=[[sample]])
    only_nan = np.where(sample < 1, np.float32("nan"), sample)
    assert tinycc.compile(graph).verify(np.stack([sample, only_nan]), references=False)
