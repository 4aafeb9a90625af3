"""The test program of a --keep-input build fails if a run changes an input."""

from dataclasses import replace

import pytest

import tinycc
from tests.small_models import classifier
from tests.support import assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Concat, Slice
from tinycc.compiler.types import DType, TensorType
from tinycc.data.samples import random_samples
from tinycc.validation.harness import Firmware


def views_of_inputs():
    """Each layer could work in place, on a concatenation or a slice that shares an input's bytes."""
    builder = Builder()
    x, y, z = (builder.input(name, TensorType((32, 7), DType.FLOAT32)) for name in "xyz")
    joined = builder.elementwise("mul", builder.apply(Concat(0), x, y), 3.0)
    part = builder.elementwise("add", builder.apply(Slice((4, 0), (28, 7), (1, 1)), z), 1.0)
    return builder.finish(joined, part)


@pytest.mark.parametrize(
    ("graph", "target", "options"),
    [
        (views_of_inputs, "host", {"optimize": "ram"}),
        (classifier, "host", {"ram": 300, "slow_ram": "8K"}),
        (classifier, "cortex-m7", {"optimize": "ram", "yielding": True}),
        (classifier, "esp32", {"optimize": "ram"}),
    ],
)
def test_a_run_leaves_the_inputs_as_they_were(graph, target, options):
    assert_matches(graph(), target, keep_input=True, **options)


@pytest.mark.parametrize("graph", [views_of_inputs, classifier])
def test_without_it_these_inputs_are_overwritten_and_that_is_seen(graph):
    net = tinycc.compile(graph(), optimize="ram")
    net.sources.options = replace(net.sources.options, keep_input=True)
    with pytest.raises(tinycc.ToolError, match="status 5"):
        Firmware(net.sources).run(random_samples(net.graph.inputs, 1))
