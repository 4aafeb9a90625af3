"""Float code under -ffast-math, which assumes that nothing is infinite and regroups arithmetic."""

import numpy as np
import pytest

from tests.codegen.plain.cases import FAMILIES, float_choices
from tests.runtime_c.test_runtime import TOLERANCES, run
from tests.support import assert_kernels_match
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Dense, Elementwise, Pool, Reduce, Softmax, Window
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, Quantization, TensorType

FAST = ("-O3", "-ffast-math")


@pytest.fixture(params=[("host", "gcc"), ("host", "clang-22"), ("cortex-m7", "gcc"), ("esp32", "clang-22")], ids=str)
def target(request, monkeypatch):
    monkeypatch.setenv("CC", request.param[1])
    return request.param[0]


def test_float_kernels_match(target):
    graphs = [*float_choices(), *FAMILIES["float functions"](np.random.default_rng(0))]
    graphs = [x for x in graphs if x.nodes[0].op.function != "div_sqrt"]  # It compares the NaN of a negative root.
    for family in ("pool", "reduction", "softmax", "curves"):
        graphs += [x for x in FAMILIES[family](np.random.default_rng(0)) if x.inputs[0].type.dtype.is_float]
    assert assert_kernels_match(graphs, target, flags=FAST, keep=lambda kernel, is_tuned: True)


def test_accuracy_masks_and_exact_roundings_survive(target):
    random, builder, inputs, checks = np.random.default_rng(0), Builder(), [], []

    def given(array):
        inputs.append(np.float32(array))
        return builder.input("x", TensorType(np.shape(array), DType.FLOAT32))

    sizes = given(np.exp(np.concatenate([random.uniform(-87, 88, 300), random.normal(0, 1e-3, 100)])))
    numbers = given(np.concatenate([random.uniform(-87, 88, 200), random.normal(size=100), np.arange(-50, 50) / 2]))
    for name, tolerance in TOLERANCES.items():
        if FUNCTIONS[name].arity == 1:
            checks.append((builder.elementwise(name, sizes if name in ("log", "sqrt") else numbers), 3 * tolerance))

    divisors = np.arange(1, 65, dtype=np.float32)[:, None]
    multiples = given(divisors * np.arange(16))
    for divisor in (given(divisors), 7.0, 41.0):
        checks.append((builder.elementwise("floor", builder.elementwise("div", multiples, divisor)), 0))
    ties = given((np.arange(-128, 128) + 0.5) * 0.0123)
    checks.append(
        (builder.apply(Elementwise("convert"), ties, dtype=DType.INT8, quant=Quantization.per_tensor(0.0123)), 0)
    )

    scores = given(random.normal(-1e4, 3, (1, 4, 4, 8)))
    for op in (Pool("max", Window((2, 2))), Reduce("max", (1,)), Reduce("min", (3,))):
        checks.append((builder.apply(op, scores), 0))
    added = builder.elementwise("add", scores, Value.constant(np.float32([0, -np.inf] * 4)))
    chosen = builder.elementwise(
        "select", Value.constant(np.arange(8) < 3), scores, Value.constant(np.float32(-np.inf))
    )
    checks += [(builder.apply(Softmax(), x), 2e-6) for x in (scores, added, chosen)]

    faint = Value.constant(np.float16(random.uniform(1e-6, 1e-4, (4, 16))))
    small = given(random.uniform(1e-6, 1e-5, (2, 16)))
    checks.append(
        (
            builder.elementwise(
                "mul", builder.apply(Dense(), small, faint, Value.constant(np.zeros(4, "f"))), given(1e9)
            ),
            1e-5,
        )
    )

    graph = builder.finish(*(value for value, _ in checks))
    results = zip(
        checks, run(graph, target, *inputs, flags=FAST, optimize="flash"), Interpreter(graph).run(inputs), strict=True
    )
    for number, ((_, tolerance), got, expected) in enumerate(results):
        np.testing.assert_allclose(got, expected, tolerance, 2e-8 * bool(tolerance), err_msg=f"output {number}")
