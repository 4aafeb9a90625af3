"""Every operator against TFLM, bit for bit, or against LiteRT where TFLM lacks it."""

import pytest

from tests.tflite.catalog import CASES
from tinycc.frontends.tflite import SUPPORTED

COPIES = 12
TESTED_AS_MODELS = {
    *("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE", "IF", "WHILE", "SHAPE", "DENSIFY"),
    *("LOCAL_RESPONSE_NORMALIZATION", "STABLEHLO_COMPOSITE"),
    "CUSTOM:Convolution2DTransposeBias",
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator_agrees(case, agrees):
    agrees(case.model(copies=COPIES), case.runtime)


def test_no_supported_operator_goes_untested():
    assert {kind for case in CASES for kind in case.model(copies=3).kinds} | TESTED_AS_MODELS == set(SUPPORTED)
