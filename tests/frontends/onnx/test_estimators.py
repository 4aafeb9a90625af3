"""The operators that scikit-learn's models export to."""

import numpy as np
import pytest

from tests.frontends.onnx.models import Net, assert_imports, floats, ints, single
from tinycc.frontends.onnx import import_model
from tinycc.validation.references.onnx import check_onnxruntime

SAMPLES = floats(3, 4)
LINEAR = {"coefficients": floats(8).tolist(), "intercepts": [0.5, -1.0]}


@pytest.mark.parametrize(
    "net",
    [
        single("ai.onnx.ml.Scaler", SAMPLES, offset=floats(4).tolist(), scale=[1.0, 2.0, 3.0, 4.0]),
        *(single("ai.onnx.ml.Normalizer", SAMPLES * np.float32([[1], [0], [1]]), norm=norm) for norm in ("L1", "L2")),
        *(single("ai.onnx.ml.ArrayFeatureExtractor", x, ints([3], [0]), computed=1) for x in (SAMPLES, SAMPLES[0])),
        single("ai.onnx.ml.LinearRegressor", SAMPLES, targets=2, **LINEAR),
        *(
            single(
                "ai.onnx.ml.LinearClassifier",
                SAMPLES,
                outputs=2,
                classlabels_ints=[7, 4],
                post_transform=kind,
                **LINEAR,
            )
            for kind in ("NONE", "LOGISTIC", "SOFTMAX")
        ),
    ],
    ids=lambda net: net.nodes[-1].op_type,
)
def test_operator_agrees_with_onnxruntime(net):
    assert_imports(net)


def test_dictionary_of_scores_is_a_tensor_and_verifies():
    net = Net()
    net("ai.onnx.ml.ZipMap", net("Softmax", net.input(SAMPLES)), classlabels_strings=list("abcd"))
    graph = import_model(net.model())
    check = check_onnxruntime(graph, [net.sample], net.model(), "its source")
    assert graph.outputs[0].type.shape == SAMPLES.shape
    assert check.passed and check.title.endswith("(its source)"), str(check)
