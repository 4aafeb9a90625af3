"""A weight's format, which is part of its type, picks the kernel."""

from dataclasses import replace

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.support import assert_matches
from tinycc.codegen.plain import plain_kernels
from tinycc.compiler.formats import Format
from tinycc.compiler.text import parse, to_text


def pruned_layer(format=None):
    graph = strategies.layer(
        np.random.default_rng(0), strategies.add_dense, (1, 256), channels=64, zeros=0.8, style="normal"
    )
    weights = graph.nodes[0].inputs[1]
    weights.type = replace(weights.type, format=format)
    return parse(to_text(graph))


@pytest.mark.parametrize("target", ["host", "esp32"])
def test_the_kernel_reads_the_format_of_the_type(target):
    formats = {kernel.weight_format or Format() for kernel in plain_kernels(pruned_layer().nodes[0])}
    assert len(formats) > 1
    for format in formats:
        (stage,) = assert_matches(pruned_layer(format), target).sources.program.stages
        assert (stage.kernel.weight_format or Format()) == format


def test_a_format_that_was_chosen_is_kept_under_other_options():
    small = tinycc.compile(pruned_layer(), "cortex-m7", optimize="flash").sources.program
    again = tinycc.compile(small.encoded_graph(), "cortex-m7").sources.program
    assert small.stages[0].kernel.weight_format
    assert again.stages[0].kernel.weight_format == small.stages[0].kernel.weight_format


def test_a_format_that_no_kernel_reads_is_refused():
    with pytest.raises(tinycc.ModelError, match="3-bit values, which no kernel for this target reads"):
        tinycc.compile(pruned_layer(Format(value_bits=3)))
