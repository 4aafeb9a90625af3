import itertools

import numpy as np
import pytest

from tests import strategies
from tests.codegen.plain.cases import FAMILIES, float_choices, single, with_weights
from tests.support import WARNINGS, assert_kernels_match
from tinycc.codegen.plain import plain_kernels
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Elementwise, Reduce, Window
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.kernel.expressions import Space
from tinycc.kernel.printer import to_text
from tinycc.kernel.simplify import simplified
from tinycc.kernel.to_c import runtime_headers


def is_plain(kernel, is_tuned):
    return not is_tuned


def some_of_each(seed, step):
    random = np.random.default_rng(seed)
    return [graph for make in FAMILIES.values() for graph in itertools.islice(make(random), seed, None, step)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kernel_matches_the_interpreter_under_sanitizers(family):
    assert assert_kernels_match(FAMILIES[family](np.random.default_rng(0)))


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
@pytest.mark.parametrize(("level", "seed", "step"), [("-O2", 1, 12), ("-Os", 2, 24), ("-O0", 3, 24)])
def test_a_slice_matches_on_the_chips(target, level, seed, step):
    assert assert_kernels_match(some_of_each(seed, step), target, flags=(*WARNINGS, level), keep=is_plain)


@pytest.mark.parametrize("family", ["pool", "movement", "plain integer functions", "conversions", "compressible"])
def test_no_access_is_unaligned(family):
    """GCC may join neighbouring bytes into one access, which faults in SDRAM."""
    flags = ("-O2", "-DBOARD_TRAP_UNALIGNED", "-Wl,--defsym=memcpy=memmove,-u,memmove")
    graphs = FAMILIES[family](np.random.default_rng(4))
    narrow = [graph for graph in graphs if graph.outputs[0].type.dtype.itemsize < 4]
    assert assert_kernels_match(narrow, "cortex-m7", samples=1, flags=flags, keep=is_plain)


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_every_float_function_builds_and_matches_on_the_chips(target):
    graphs = [*float_choices(), *FAMILIES["float functions"](np.random.default_rng(0))]
    assert assert_kernels_match(graphs, target, keep=is_plain)


@pytest.mark.parametrize(("target", "dialect"), [("cortex-m7", ()), ("esp32", ()), ("esp32", ("-fgnuc-version=0",))])
def test_plain_and_tuned_code_is_strict_c99(target, dialect):
    flags = (*WARNINGS, "-O1", "-std=c99", "-pedantic", *dialect)
    assert assert_kernels_match(some_of_each(0, 30), target, flags=flags, keep=lambda kernel, is_tuned: True)


def test_plain_code_is_also_cplusplus():
    assert assert_kernels_match(some_of_each(1, 9), flags=("-xc++", "-O0"))


@pytest.mark.parametrize("target", ["host", "cortex-m7"])
def test_sums_of_bytes_hold_the_most_extreme_terms(target):
    """Up to 256 terms share a word, and longer sums go row by row."""
    quant = Quantization.per_tensor(0.1)
    shapes = [(1, 16, 16, 4), (1, 3, 256, 8), (1, 257, 1, 4), (1, 2, 257, 4)]
    for byte in (-128, 127):
        images = [Value.constant(np.full(shape, byte, np.int8), quant=quant) for shape in shapes]
        images += [TensorType(shape, DType.INT8, quant) for shape in shapes]
        assert assert_kernels_match([single(Reduce("mean", (1, 2)), x) for x in images], target, keep=is_plain)


def test_clang_for_xtensa_never_sees_a_small_shift_plus_a_multiple_of_256():
    def steps(scale, zero_point=0):
        return Quantization.per_tensor(scale, zero_point)

    halves = TensorType((5, 7), DType.INT16, steps(1))
    offset = single(Elementwise("convert"), halves, dtype=DType.INT32, quant=steps(0.25, 4096))
    mean = single(Reduce("mean", (1,)), TensorType((1, 16, 3), DType.INT8, steps(1, -128)), quant=steps(0.03))
    window = Window((3, 1), (4, 1), dilations=(2048, 1), pads=((4096, 0), (0, 0)))
    parameters = Value.constant(np.ones((1, 3, 1, 1), np.float32)), Value.constant(np.zeros(1, np.float32))
    far = single(Conv(window=window), TensorType((1, 512, 1, 1), DType.FLOAT32), *parameters)
    assert assert_kernels_match([offset, mean, far], "esp32", keep=is_plain)


def test_clang_for_xtensa_makes_no_jump_table_of_taps_and_no_choice_of_scales():
    random, tall = np.random.default_rng(0), {"size": (5, 5), "strides": (1, 1), "pads": ((4, 4), (4, 4))}
    layers = [
        strategies.layer(random, strategies.add_pool, (1, 2, 1, 4), **tall),
        strategies.layer(random, strategies.add_depthwise, (1, 1, 1, 4), dilations=(1, 1), **tall),
        strategies.layer(random, strategies.add_conv, (1, 1, 1, 1), channels=2, dilations=(1, 1), **tall),
    ]
    scaled = [TensorType((4, 6), DType.INT8, Quantization.per_tensor(scale, 21)) for scale in (2**-6, 2**-9)]
    flags = TensorType((4, 6), DType.BOOL)
    choice = single(Elementwise("select"), flags, *scaled, dtype=DType.INT8, quant=scaled[0].quant)
    assert assert_kernels_match([*layers, choice], "esp32", keep=lambda kernel, is_tuned: True)


def test_declared_sizes_are_the_constants_own_and_the_first_kernel_needs_no_memory():
    for graph in some_of_each(0, 1):
        node = graph.nodes[0]
        first, *others = plain_kernels(node)
        assert (first.scratch_bytes, first.accumulator_bytes, first.weight_format) == (0, 0, None)
        for kernel in (first, *others):
            constants = [x for x in simplified(kernel.generate()).buffers if x.space == Space.FLASH]
            assert all(x.nbytes == x.contents().nbytes for x in constants if x.contents)
            assert kernel.weight_bytes >= sum(x.nbytes for x in constants) >= kernel.weight_bytes - 64


def test_integer_layers_use_no_float():
    for family in ("weighted", "pool", "reduction", "resize", "softmax", "matmul"):
        for graph in FAMILIES[family](np.random.default_rng(0)):
            if not graph.inputs[0].type.dtype.is_float:
                for function in (kernel.generate() for kernel in plain_kernels(graph.nodes[0])):
                    assert "float" not in to_text(function) + "".join(runtime_headers(function))


@pytest.mark.parametrize(
    ("zeros", "change", "description", "share"),
    [
        (0.8, lambda w: w, "sparse, 4-bit deltas", 0.34),
        (0.6, lambda w: w, "bitmap", 0.54),
        (0.97, lambda w: w, "sparse, 8-bit deltas", 0.08),
        (0, lambda w: w >> 4, "4-bit values", 0.51),
        (0, lambda w: w >> 5 << 5, "3-bit codebook", 0.39),
        (0.8, lambda w: w >> 4, "sparse, 4-bit deltas, 4-bit values", 0.23),
    ],
)
def test_the_smallest_kernel_takes_the_format_that_suits_the_weights(zeros, change, description, share):
    random = np.random.default_rng(0)
    graph = strategies.layer(random, strategies.add_dense, (1, 1024), channels=32, zeros=zeros, style="uniform")
    weights = graph.nodes[0].inputs[1]
    kernels = plain_kernels(with_weights(graph, change(weights.array), weights.type.quant).nodes[0])
    smallest = min(kernels, key=lambda kernel: kernel.weight_bytes)
    assert str(smallest.weight_format) == description
    assert smallest.weight_bytes <= share * kernels[0].weight_bytes


def test_weights_with_nothing_to_save_are_not_encoded():
    graph = strategies.layer(np.random.default_rng(0), strategies.add_dense, (1, 256), channels=32, style="uniform")
    assert not any(kernel.weight_format for kernel in plain_kernels(graph.nodes[0]))


def test_bitmaps_hold_narrow_and_shared_values():
    graphs = []
    for change in (lambda w: w >> 4, lambda w: w >> 6, lambda w: w >> 4 << 4):
        random = np.random.default_rng(0)
        graph = strategies.layer(random, strategies.add_dense, (2, 1003), channels=64, zeros=0.55, style="uniform")
        weights = graph.nodes[0].inputs[1]
        graphs.append(with_weights(graph, change(weights.array), weights.type.quant))
    run = assert_kernels_match(graphs, keep=lambda kernel, is_tuned: "bitmap" in kernel.encoding)
    assert {name.partition("bitmap, ")[2] for name in run} >= {"4-bit values", "2-bit values", "4-bit codebook"}
