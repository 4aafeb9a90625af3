from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from tests.strategies import add_conv, generators, layer
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.types import DType
from tinycc.compression import layers
from tinycc.compression.moments import Moments
from tinycc.compression.solver import LeastSquares
from tinycc.data.samples import random_samples
from tinycc.passes.integer_layers import nearest


@pytest.fixture(scope="module")
def case():
    random = np.random.default_rng(0)
    x = (random.normal(size=(1, 2000, 8)) @ random.normal(size=(8, 32)) + random.normal(0, 0.3, (1, 2000, 32))) + 1e4
    weights, moments = random.normal(size=(1, 6, 32)).astype(np.float32), Moments()
    for part in np.split(x.astype(np.float32), 20, axis=1):
        moments.add(part)
    return x, weights, LeastSquares.of(weights, moments)


def measured_error(case, changed):
    x, weights, problem = case
    return np.mean((x @ changed.mT + problem.bias_correction(changed)[:, None] - x @ weights.mT) ** 2)


def test_pruning_beats_dropping_the_smallest_weights(case):
    _, weights, problem = case
    pruned = problem.prune(lambda worth: worth > np.median(worth))
    assert (pruned == 0).mean() == 0.5
    assert measured_error(case, pruned) < 0.1 * measured_error(case, weights * (abs(weights) > np.median(abs(weights))))


def test_a_fixed_pattern_gets_the_exact_solution(case):
    _, weights, problem = case
    pruned = problem.prune(lambda worth: np.broadcast_to(np.arange(32) < 12, worth.shape))
    hessian = problem.hessian[0].astype(float)
    np.testing.assert_allclose(
        pruned[0, :, :12], np.linalg.solve(hessian[:12, :12], hessian[:12] @ weights[0].T).T, atol=0.02
    )


def test_rounding_beats_the_nearest_level_and_sweeps_improve_it(case):
    _, weights, problem = case
    levels, scales = np.arange(-8, 8, dtype=np.float32), np.full((1, 6, 1), 0.4, np.float32)
    once, swept = (problem.round(weights, scales, levels, weights != 0, sweeps) * scales for sweeps in (0, 2))
    assert measured_error(case, once) < 0.4 * measured_error(case, nearest(levels, weights / scales) * scales)
    assert problem.error(swept) < problem.error(once)


@settings(max_examples=40)
@given(generators)
def test_matrices_times_patches_is_the_layer(random):
    groups = int(random.integers(1, 4))
    graph = layer(random, add_conv, (2, 5, 6, 3 * groups), DType.FLOAT32, groups=groups)
    (node,), (sample,) = graph.nodes, random_samples(graph.inputs, 1)
    node.op = replace(node.op, clamp=NO_CLAMP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers, "WIDEST", 10)
        view = layers.WeightedLayer(node, unit=4)
        matrices = view.matrices(view.real_weights)
    np.testing.assert_array_equal(view.unpacked(matrices), view.real_weights)
    sums = (view.patches(sample[0]) @ matrices.mT).transpose(1, 0, 2)
    (expected,) = Interpreter(graph).run(sample)
    np.testing.assert_allclose(
        [view.by_channel(x) + view.real_bias for x in sums], expected.reshape(len(sums), -1), atol=1e-5
    )
