"""The smallest form of each fault that the fuzzer has found."""

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.fuzz.builds import Build
from tests.fuzz.toolchain import SharedToolchain
from tests.support import assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Scan, Slice
from tinycc.compiler.text import parse
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.data.samples import random_samples
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_table_of_one_step_builds_without_warnings(random):
    assert_matches(strategies.layer(random, strategies.add_dense, (1, 8)), "cortex-m7", yielding=True)


def test_a_model_with_no_input_cannot_stream_it():
    with pytest.raises(tinycc.TinyccError, match="no input"):
        tinycc.compile(Builder().finish(Value.constant(np.float32([1]))), stream_input=True)


def test_truncated_division_of_floats_rounds_only_once(random):
    a, b = random.uniform(-9, 9, (2, 500)).astype(np.float32)
    quotients = Builder().elementwise("truncated_div", Value.constant(a), b).array
    assert np.array_equal(quotients, np.trunc(a.astype(np.float64) / b))


def test_gcc_keeps_a_layer_whose_addresses_it_takes_for_offsets_from_null():
    builder = Builder()
    x = builder.input("x", TensorType((2, 20, 1, 8), DType.INT16))
    graph = builder.finish(builder.apply(Slice((0, 0, 0, 4), (2, 20, 1, 2), (1, 1, 1, 2)), x))
    data = np.arange(x.type.size, dtype=np.int16).reshape(x.type.shape)
    assert np.array_equal(tinycc.compile(graph, "cortex-m4", keep_input=True).run(data), data[..., 4::2])


def test_plain_integers_that_a_loop_rounds_may_be_a_step_off():
    body, outer = Builder(), Builder()
    real = body.elementwise("logistic", body.input("step", TensorType((4000,), DType.FLOAT32)))
    scaled = body.apply(Elementwise("convert"), real, dtype=DType.INT16, quant=Quantization.per_tensor(2**-15))
    plain = body.apply(Slice((0,), (4000,), (1,)), scaled, dtype=DType.INT16)
    loop = Scan(body.finish(plain), length=4, carried=0, sequences=1)
    assert_matches(outer.finish(*outer.apply_all(loop, outer.input("x", TensorType((4, 4000), DType.FLOAT32)))))


def test_a_mean_whose_zero_points_sum_to_a_multiple_of_256_builds_with_clang(random):
    builder = Builder()
    x = builder.input("x", TensorType((1, 2, 7, 1), DType.INT8, Quantization.per_tensor(0.05, -128)))
    assert_matches(builder.finish(strategies.add_mean(builder, random, x, axes=(1, 2))), "esp32")


def test_an_int16_layer_keeps_its_multiplier_when_asked_to_round_once():
    text = """tinycc-ir 1
        input %x: int16[1,1]<1, 0>
        const %w: int8[1,1]<0.001, 0> = [100]
        const %b: int64[1] = [0]
        %y: int16[1,1]<1, 0> = dense(%x, %w, %b, rounds_once=true)
        output %y"""
    assert tinycc.run(parse(text), np.int16([[30000]])).item() == 3000


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_quantized_int64_result_has_bounds():
    text = """tinycc-ir 1
        input %x: int8[8,16]<0.5, 3>
        %y: int64[8,16]<0.125, -118> = elementwise(%x, %x, function="mul")
        %z: int64[8,16]<0.125, 5> = elementwise(%x, function="square")
        output %y
        output %z"""
    assert_matches(parse(text))


@pytest.mark.parametrize("target", ["cortex-m0plus", "rp2350-riscv"])
def test_two_cores_need_no_library_of_atomics(random, target, tmp_path):
    net = tinycc.compile(strategies.network(random, 2, shape=(1, 20, 12, 8)), target, cores=2)
    build = Build("clang", "2")
    toolchain = SharedToolchain(own := net.target.isa.toolchain, build, tmp_path)
    toolchain.members.append((net.sources, True))
    firmware = Firmware(net.sources, Mode.TRACE, build.flags(own), toolchain)
    assert net.report["cores"] == 2 and check_generated_code(firmware, random_samples(net.graph.inputs, 2)).passed
