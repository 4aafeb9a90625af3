"""What right results do not show: stalls, sizes, costs, and that ordinary layers get tuned kernels."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import tinycc
from tests.strategies import add_conv, add_dense, add_depthwise, layer
from tests.targets.xtensa.layers import FAMILIES, graphs_of, with_constants
from tests.targets.xtensa.test_machine import loop_starts
from tinycc.compiler.types import DType, Quantization
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.pooling import Windows
from tinycc.targets.xtensa import XTENSA
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.kernels import column, pooling, raw_weights, sparse

SAME = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}
POINTWISE = {"size": (1, 1), "strides": (1, 1), "pads": ((0, 0), (0, 0))}
TYPICAL = {
    "first": (add_conv, (1, 24, 24, 3), SAME | {"strides": (2, 2), "channels": 8}),
    "expansion": (add_conv, (1, 12, 12, 8), POINTWISE | {"channels": 48}),
    "projection": (add_conv, (1, 6, 6, 144), POINTWISE | {"channels": 24}),
    "3x3": (add_conv, (1, 16, 16, 16), SAME | {"channels": 32}),
    "depthwise": (add_depthwise, (1, 12, 12, 32), SAME),
    "strided depthwise": (add_depthwise, (1, 24, 24, 16), SAME | {"strides": (2, 2)}),
    "5x5 depthwise": (add_depthwise, (1, 8, 8, 48), SAME | {"size": (5, 5), "pads": ((2, 2), (2, 2))}),
    "9x1 depthwise": (add_depthwise, (1, 40, 1, 48), SAME | {"size": (9, 1), "pads": ((4, 4), (0, 0))}),
    "dense": (add_dense, (1, 256), {"channels": 64}),
    "sparse": (add_dense, (1, 256), {"channels": 64, "zeros": 0.85}),
}


def typical(name):
    add, shape, choices = TYPICAL[name]
    return layer(np.random.default_rng(3), add, shape, style="normal", **choices)


def test_routines_are_small_leaves_whose_loops_are_aligned():
    graphs = [graph for family in FAMILIES for graph in graphs_of(family, 4, seed=2)]
    kernels = [kernel for graph in graphs for kernel in XTENSA.kernels(graph.nodes[0])]
    routines = {x for kernel in kernels for x in kernel.generate().callees if isinstance(x, Assembly)}
    listings = [list(routine.lines(f"f{number}")) for number, routine in enumerate(routines)]
    assert max(routine.code_bytes for routine in routines) <= 4096
    assert max(int(lines[0].removeprefix("entry a1, ")) for lines in listings) <= 160
    assert set(loop_starts(itertools.chain(*listings))) == {0, 1}


@pytest.mark.parametrize("name", TYPICAL)
def test_integer_kernels_keep_weights_as_bytes_and_use_no_floats(name):
    (node,) = typical(name).nodes
    weights = node.inputs[1].array
    for kernel in XTENSA.kernels(node):
        driver = kernel.generate()
        assert sum(x.contents().nbytes for x in driver.buffers if x.contents) == kernel.weight_bytes
        assert kernel.weight_bytes <= weights.size * (1.6 if "unpacked" in kernel.encoding else 1) + 21 * len(weights)
        lines = (line for routine in driver.callees if isinstance(routine, Assembly) for line in routine.lines("name"))
        assert not any(re.search(r"\bf\d+\b", line) for line in lines)


@pytest.mark.parametrize("family", [x for x in FAMILIES if x.__name__ != "odd_channels"], ids=lambda x: x.__name__)
def test_no_ordinary_layer_is_left_to_plain_c(family):
    assert all(XTENSA.kernels(graph.nodes[0]) for graph in graphs_of(family, 20, seed=3))


@pytest.mark.parametrize("name", TYPICAL)
def test_typical_layers_seldom_stall_and_cost_what_was_estimated(name):
    (measured,) = tinycc.compile(typical(name), "esp32").bench().layers
    computing = measured.cycles - measured.memory_cycles
    assert "MAC16" in measured.kernel
    assert measured.estimate == pytest.approx(computing, rel=0.05)
    assert computing <= 1.1 * measured.instructions


@pytest.mark.parametrize("dtype", [DType.INT8, DType.FLOAT32])
def test_weights_that_outgrow_the_cache_are_fetched_once(dtype):
    depth = 32 if dtype == DType.INT8 else 8
    graph = layer(np.random.default_rng(3), add_conv, (1, 12, 12, depth), dtype, channels=256, style="normal", **SAME)
    net = tinycc.compile(graph, "esp32", keep_input=True)
    assert net.flash_bytes > 64 << 10 and 32 * net.bench().layers[0].misses <= 1.3 * net.flash_bytes


def test_routines_with_no_smaller_form_have_registers_for_the_hardest_case():
    for headroom, late_bits in [(None, 0), (2, 0), (0, 2)]:
        longest = Epilogue(DType.INT16, (-3000, 3000), False, zero_point=3000, headroom=headroom, late_bits=late_bits)
        for inputs, zero_point in itertools.product(raw_weights.Inputs, (0, 9)):
            assert raw_weights.whole(longest, inputs, zero_point).lines("name")
        assert raw_weights.finisher(longest).lines("name")
        assert sparse._routine(longest, False, 1, 1).lines("name")
        assert column._routine(tuple(range(0, 64 * 70001, 70001)), replace(longest, apart=())).lines("name")
    assert raw_weights.accumulator(100_000, 9).lines("name")
    for kind, height, depth in itertools.product(("max", "average"), (3, 5, 7), (70001, 70004)):
        windows = Windows(height, 5, depth, 3, pitch=9 * depth if height > (5 if kind == "max" else 3) else 0)
        assert pooling._routine(kind, windows).lines("name")


def test_a_dense_layer_with_one_scale_and_an_odd_length_needs_no_scratch_and_one_word_a_channel():
    graph = layer(np.random.default_rng(3), add_dense, (1, 250), channels=64, style="normal")
    (node,) = with_constants(graph, quant=Quantization.per_tensor(0.001)).nodes
    node.op = replace(node.op, clamp=(-np.inf, np.inf))
    assert min(x.weight_bytes for x in XTENSA.kernels(node) if not x.scratch_bytes) <= 64 * (252 + 4) + 16
