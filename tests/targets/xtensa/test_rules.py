"""What emulation cannot show: stalls, the limits of GNU as, sizes, and where the tuned code is switched on."""

import itertools
import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tinycc
from tests.strategies import add_conv, add_dense, add_depthwise, layer
from tests.targets.xtensa.layers import FAMILIES, graphs_of, with_constants
from tinycc.compiler.types import DType, Quantization
from tinycc.targets.xtensa import XTENSA
from tinycc.targets.xtensa.constants import load_constant
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.instructions import LOAD_DISTANCE, effects, is_label, scheduled
from tinycc.targets.xtensa.kernels import raw_weights
from tinycc.targets.xtensa.toolchain import ASSEMBLER
from tinycc.validation.bench import benchmark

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


def listings_of(graphs):
    """The instructions and labels of each function in assembly."""
    kernels = [kernel for graph in graphs for kernel in XTENSA.kernels(graph.nodes[0])]
    sources = {routine.source for kernel in kernels for routine in kernel.generate().routines}
    return [re.findall(r'^ +"(?:  )?(\d+:|[a-z].*[^:])\\n"', source, re.MULTILINE) for source in sorted(sources)]


def widened(listings):
    return [[line.replace(".n ", " ") for line in listing] for listing in listings]


@cache
def every_listing():
    return listings_of(graph for family in FAMILIES for graph in graphs_of(family, 12, seed=2))


def loop_bodies(function):
    """Of zero-overhead loops, and of innermost loops that end in a branch."""
    for start, line in enumerate(function):
        if ahead := re.fullmatch(r"loopnez \w+, (\d+)f", line):
            yield True, function[start + 1 : function.index(f"{ahead[1]}:", start)]
        elif behind := re.fullmatch(r".* (\d+)b", line):
            top = max(index for index in range(start) if function[index] == f"{behind[1]}:")
            body = [line for line in function[top : start + 1] if not is_label(line)]
            if not any(line.startswith("loopnez") or line.endswith("b") for line in body[:-1]):
                yield False, body


def waits(body):
    """The instructions of a loop that use a load too soon."""
    recent = [[body[index - back] for back in range(1, LOAD_DISTANCE)] for index in range(len(body))]
    pairs = zip(body, recent, strict=True)
    return [line for line, before in pairs if any(effects(x).loads & effects(line).reads for x in before)]


@pytest.mark.parametrize("name", TYPICAL)
def test_multiplying_loops_do_not_wait_for_loads(name):
    bodies = [body for function in widened(listings_of([typical(name)])) for _, body in loop_bodies(function)]
    multiplying = [body for body in bodies if sum(line.startswith("mula") for line in body) >= 4]
    assert multiplying
    for body in multiplying:
        # 25 taps have too few other instructions to put between them.
        assert len(waits(body)) <= (len(body) // 10 if name == "5x5 depthwise" else 0), waits(body)


def test_zero_overhead_loops_leave_gnu_as_room_and_hold_no_branches():
    bodies = [body for function in widened(every_listing()) for is_loop, body in loop_bodies(function) if is_loop]
    assert 60 < max(map(len, bodies)) <= 80
    assert not [line for body in bodies for line in body if re.match(r"b|j|loop|call|ret|\d", line)]


def test_the_first_instruction_of_a_zero_overhead_loop_lies_within_one_word():
    text = "\n".join(line for function in every_listing() for line in function)
    command = [ASSEMBLER, "-triple=xtensa", "-mcpu=esp32", "-show-encoding"]
    listing = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    position, starts = 0, []
    for mnemonic, encoding in re.findall(r"^\s*(\S+).*# encoding: \[(.*)\]", listing, re.MULTILINE):
        position = position * (mnemonic != "entry") + len(encoding.split(","))
        if mnemonic == "loopnez":
            starts.append(position % 4)
    assert set(starts) == {0, 1}


def test_functions_are_small_leaves_without_literals():
    for function in widened(every_listing()):
        assert 3 * len(function) <= 4096
        assert int(function[0].removeprefix("entry a1, ")) <= 160
        assert not [line for line in function if line.startswith(("call", "l32r"))]
        assert all(-2048 <= int(line.split()[-1]) < 2048 for line in function if line.startswith("movi"))


@pytest.mark.parametrize("name", TYPICAL)
def test_integer_kernels_keep_weights_as_bytes_and_use_no_floats(name):
    (node,) = typical(name).nodes
    weights = node.inputs[1].array
    for kernel in XTENSA.kernels(node):
        code = kernel.generate()
        assert sum(array.nbytes for array in code.constants.values()) == kernel.weight_bytes
        assert kernel.weight_bytes <= weights.size + 24 * len(weights)
        assert not any(re.search(r"\bf\d+\b", routine.source) for routine in code.routines)


@pytest.mark.parametrize("family", [x for x in FAMILIES if x.__name__ != "odd_channels"], ids=lambda x: x.__name__)
def test_no_ordinary_layer_is_left_to_plain_c(family):
    assert all(XTENSA.kernels(graph.nodes[0]) for graph in graphs_of(family, 20, seed=3))


@pytest.mark.parametrize("name", TYPICAL)
def test_costs_are_within_a_tenth_of_what_runs(name):
    (measured,) = benchmark(tinycc.compile(typical(name), "esp32").sources).layers
    assert "MAC16" in measured.kernel
    assert measured.estimate == pytest.approx(measured.instructions, rel=0.1)


def test_dense_functions_have_registers_for_every_epilogue():
    for headroom, late_bits in [(None, 0), (2, 0), (0, 2)]:
        longest = Epilogue(DType.INT16, (-3000, 3000), False, zero_point=3000, headroom=headroom, late_bits=late_bits)
        for inputs, zero_point in itertools.product(raw_weights.Inputs, (0, 9)):
            assert raw_weights.whole(longest, 1000, inputs, zero_point).spare_registers >= 0
    assert raw_weights.accumulator(1000, 1000, 9).spare_registers >= 0


def test_any_constant_is_built_from_immediates():
    edges = [0, 2047, 2048, -2049, 32639, 32640, 32768, -32897, 0x7FFF8000, 0x7FFFFFFF, 0x80000000, 0xFF00FF00]
    limits = {"movi": range(-2048, 2048), "addi": range(-128, 128), "addmi": range(-32768, 32768, 256), "slli": [16]}
    for value in [*edges, *np.random.default_rng(0).integers(0, 2**32, 300).tolist()]:
        built = 0
        for mnemonic, *_, operand in map(str.split, load_constant("a2", value)):
            assert int(operand) in limits[mnemonic]
            built = built << 16 if mnemonic == "slli" else built + int(operand)
        assert (built - value) % 2**32 == 0


def test_a_wait_is_filled_only_by_what_is_independent():
    lines = ["l32i a2, a3, 0", "add a4, a2, a2", "s32i a4, a5, 0", "l32i a6, a3, 4", "addi a5, a5, 4", "movi a7, 1"]
    assert scheduled(lines, before=[]) == [lines[0], lines[5], *lines[1:5]]


def test_a_product_is_not_used_at_once_if_there_is_other_work():
    lines = ["mulsh a2, a2, a3", "srai a2, a2, 9", "addi a4, a4, 1"]
    assert scheduled(lines, before=[]) == [lines[0], lines[2], lines[1]]


def test_a_dense_layer_with_one_scale_and_an_odd_length_needs_no_scratch_and_one_word_a_channel():
    graph = layer(np.random.default_rng(3), add_dense, (1, 250), channels=64, style="normal")
    (node,) = with_constants(graph, quant=Quantization.per_tensor(0.001)).nodes
    node.op = replace(node.op, clamp=(-np.inf, np.inf))
    assert min(x.weight_bytes for x in XTENSA.kernels(node) if not x.scratch_bytes) <= 64 * (252 + 4) + 16
