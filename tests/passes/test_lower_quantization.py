import pytest

from tests.passes.checks import assert_becomes, assert_untouched, operators, rewritten
from tinycc.passes.dead_code import RemoveDeadCode
from tinycc.passes.fuse_activations import FuseActivations
from tinycc.passes.lookup_tables import BuildLookupTables
from tinycc.passes.lower_quantization import LowerQuantization

DENSE = """
    input %x: int8[1,2,4]<0.02, 5>
    const %w: int8[3,8]<(0.01, 0.02, 0.005), (0, 0, 0), axis=0> = random
    const %b: float32[3] = random
    %real: float32[1,2,4] = elementwise(%x, function="convert")
    %flat: float32[1,8] = reshape(%real, shape=(1, 8))
    %sums: float32[1,3] = dense(%flat, %w, %b)
    %relu: float32[1,3] = elementwise(%sums, function="convert", clamp=(0.0, inf))
    %y: int8[1,3]<0.05, -100> = elementwise(%relu, function="convert")
    output %y
"""


def test_a_simulated_layer_becomes_an_integer_one():
    expected = """
        %flat: int8[1,8]<0.02, 5> = reshape(%x, shape=(1, 8))
        %y: int8[1,3]<0.05, -100> = dense(%flat, %w, %b, clamp=(0.0, inf), rounds_once=true)
    """
    assert_becomes("simulated" + DENSE, [FuseActivations(), LowerQuantization()], expected, steps=1)


def test_quantization_moves_up_to_the_layer():
    text = DENSE.replace(
        "%y: int8[1,3]<0.05, -100> = elementwise(%relu",
        """
        %wide: float32[1,5] = pad(%relu, pads=((0, 0), (1, 1)), fill=0.25)
        %column: float32[5,1] = reshape(%wide, shape=(5, 1))
        %y: int8[5,1]<0.05, -100> = elementwise(%column""",
    )
    graph = rewritten("simulated" + text, FuseActivations(), LowerQuantization(), steps=1)
    assert operators(graph) == ["reshape", "dense", "pad", "reshape"]


def test_a_layer_whose_rescaling_would_overflow_stays_float():
    text = "simulated" + DENSE.replace("<0.05, -100>", "<1e-10, -100>")
    graph = rewritten(text, FuseActivations(), LowerQuantization())
    assert operators(graph) == ["reshape", "convert", "dense", "convert"]


@pytest.mark.parametrize(("bias", "is_integer"), [(0.0008, True), (0.001, False)])
def test_a_bias_between_two_integers_stays_float_where_the_result_would_show_it(bias, is_integer):
    text = "simulated" + DENSE.replace("<0.05, -100>", "<5e-5, -100>").replace("[3] = random", f"[3] = [0, {bias}, 0]")
    graph = rewritten(text, FuseActivations(), LowerQuantization(), steps=1)
    assert (operators(graph) == ["reshape", "dense"]) is is_integer


def test_the_same_pattern_is_literal_in_other_models():
    assert_untouched(DENSE, LowerQuantization())


def test_a_faint_filter_with_a_saturated_bias_is_still_an_integer_layer():
    text = "simulated" + DENSE.replace("0.02, 0.005", "1e-15, 0.005").replace("[3] = random", "[3] = [0, 1.5, 0]")
    assert operators(rewritten(text, FuseActivations(), LowerQuantization(), steps=1)) == ["reshape", "dense"]


@pytest.mark.parametrize(
    ("shape", "layer", "expected"),
    [
        ("1,4,4,2", 'elementwise(%a, %b, function="add")', ["add"]),
        ("1,4,4,4", "concat(%a, %b, axis=3)", ["lookup", "lookup", "concat"]),
        ("1,1,1,2", 'pool(%a, kind="average", window=Window(size=(4, 4)))', ["reduce"]),
        ("1,3,3,2", 'pool(%a, kind="average", window=Window(size=(2, 2)))', ["conv"]),
        ("1,3,3,2", 'pool(%a, kind="max", window=Window(size=(2, 2)))', ["pool", "lookup"]),
        ("1,5,4,2", "pad(%a, pads=((0, 0), (1, 0), (0, 0), (0, 0)))", ["pad", "lookup"]),
        ("1,4,4,2", "softmax(%a)", ["softmax", "lookup"]),
        ("1,7,7,2", 'resize(%a, kind="bilinear", size=(7, 7))', ["convert", "resize", "convert"]),
    ],
)
def test_operators_between_scales(shape, layer, expected):
    text = f"""
        simulated
        input %qa: int8[1,4,4,2]<0.02, 5>
        input %qb: int8[1,4,4,2]<0.01, -9>
        %a: float32[1,4,4,2] = elementwise(%qa, function="convert")
        %b: float32[1,4,4,2] = elementwise(%qb, function="convert")
        %real: float32[{shape}] = {layer}
        %y: int8[{shape}]<0.015, -20> = elementwise(%real, function="convert")
        output %y
    """
    assert operators(rewritten(text, RemoveDeadCode(), LowerQuantization(), BuildLookupTables(), steps=1)) == expected


@pytest.mark.parametrize(
    "layer",
    [
        'elementwise(%a, function="convert")',
        'elementwise(%a, %a, function="mul")',
        'elementwise(%a, %a, function="add")',
        'reduce(%a, kind="sum", axes=(0))',
        "matmul(%a, %a)",
    ],
)
def test_a_result_that_saturates_never_wraps(layer):
    text = f"""
        simulated
        input %stored: int16[1,8,8]<1.0, 0>
        %a: float32[1,8,8] = elementwise(%stored, function="convert")
        %real: float32[1,8,8] = {layer}
        %y: int16[1,8,8]<0.000001, 0> = elementwise(%real, function="convert")
        output %y
    """
    assert rewritten(text, LowerQuantization()).nodes[-1].inputs[0].type.dtype == "float32"


def test_unsigned_tensors_are_signed_inside():
    text = """
        simulated
        input %x: float32[1,4]
        const %w: int8[4,4]<0.01, 0> = random
        const %b: float32[4] = random
        %q0: uint8[1,4]<0.01, 128> = elementwise(%x, function="convert")
        %r0: float32[1,4] = elementwise(%q0, function="convert")
        %sums: float32[1,4] = dense(%r0, %w, %b)
        %q1: uint8[1,4]<0.05, 100> = elementwise(%sums, function="convert")
        %r1: float32[1,4] = elementwise(%q1, function="convert")
        %best: int32[1,1] = arg_reduce(%r1, kind="max", axis=1)
        output %best
    """
    graph = rewritten(text, LowerQuantization(), steps=1)
    assert operators(graph) == ["convert", "dense", "arg_reduce"]
    assert [node.output.type.dtype for node in graph.nodes] == ["int8", "int8", "int32"]
