import pytest

from tests.passes.checks import assert_becomes, assert_untouched, operators, rewritten
from tinycc.passes.fold_scaling import FoldScaling
from tinycc.passes.fuse_activations import FuseActivations
from tinycc.passes.fuse_padding import FusePadding
from tinycc.passes.lookup_tables import BuildLookupTables

RELU6 = """
    input %x: float32[2,4]
    const %w: float32[3,4] = random
    const %b: float32[3] = random
    const %six: float32[] = [6]
    %sums: float32[2,3] = dense(%x, %w, %b)
    %relu: float32[2,3] = elementwise(%sums, function="convert", clamp=(0.0, inf))
    %y: float32[2,3] = elementwise(%relu, %six, function="minimum")
    output %y
"""


def test_clamps_join_the_layer():
    assert_becomes(RELU6, [FuseActivations()], "%y: float32[2,3] = dense(%x, %w, %b, clamp=(0.0, 6.0))")


def test_a_layer_with_another_reader_keeps_its_range():
    assert operators(rewritten(RELU6 + "output %sums", FuseActivations())) == ["dense", "convert"]


def padded(fill, layer):
    return f"""
        input %x: int8[1,5,2]<0.1, -7>
        const %w: int8[2,3,1,2]<0.01, 0> = random
        const %b: int32[2] = random
        %padded: int8[1,7,2]<0.1, -7> = pad(%x, pads=((0, 0), (2, 0), (0, 0)), fill={fill})
        %rows: int8[1,7,1,2]<0.1, -7> = reshape(%padded, shape=(1, 7, 1, 2))
        %y: int8[1,5,1,2]<0.1, -7> = {layer}, window=Window(size=(3, 1)))
        output %y
    """


@pytest.mark.parametrize(("fill", "layer"), [(-7, "conv(%rows, %w, %b"), (-128, 'pool(%rows, kind="max"')])
def test_a_neutral_border_becomes_padding(fill, layer):
    view, node = rewritten(padded(fill, layer), FusePadding()).nodes
    assert (view.op.shape, node.op.window.pads) == ((1, 5, 1, 2), ((2, 0), (0, 0)))


@pytest.mark.parametrize(
    ("fill", "layer"), [(0, "conv(%rows, %w, %b"), (-7, 'pool(%rows, kind="max"'), (-7, 'pool(%rows, kind="average"')]
)
def test_a_border_that_counts_stays(fill, layer):
    assert_untouched(padded(fill, layer), FusePadding())


@pytest.mark.parametrize(("least", "left"), [(0, []), (-1, ["pad"])])
def test_zeros_cannot_win_a_max_pool_after_relu(least, left):
    text = f"""
        input %x: float32[1,3,1,8]
        %relu: float32[1,3,1,8] = elementwise(%x, function="convert", clamp=({least}, inf))
        %padded: float32[1,4,1,8] = pad(%relu, pads=((0, 0), (1, 0), (0, 0), (0, 0)))
        %y: float32[1,3,1,8] = pool(%padded, kind="max", window=Window(size=(2, 1)))
        output %y
    """
    assert operators(rewritten(text, FusePadding())) == ["convert", *left, "pool"]


def normalized(clamp="(0, inf)", gain="[2, 0.5, 3, 1.5]", pool="max", pads=0, weights="float32[4,1,1,4]"):
    return f"""
        input %x: float32[1,4,4,4]
        const %w: {weights} = random
        const %b: float32[4] = random
        const %gain: float32[4] = {gain}
        const %offset: float32[1,1,1,4] = random
        const %grouped: float32[4,2,2,2] = random
        %first: float32[1,4,4,4] = conv(%x, %w, %b, clamp={clamp})
        %scaled: float32[1,4,4,4] = elementwise(%first, %gain, function="mul")
        %shifted: float32[1,4,4,4] = elementwise(%offset, %scaled, function="sub")
        %pooled: float32[1,2,2,4] = pool(%shifted, kind="{pool}", window=Window(size=(2, 2), strides=(2, 2)))
        %y: float32[1,{1 + pads},1,4] = conv(
            %pooled, %grouped, %b, window=Window(size=(2, 2), pads=(({pads}, 0), (0, 0))))
        output %y
    """


@pytest.mark.parametrize(
    ("choices", "left"),
    [
        ({"clamp": "(-inf, inf)", "gain": "random"}, []),
        ({"clamp": "(-inf, inf)", "gain": "[2, -1, 0, 3]", "weights": "int8[4,1,1,4]<0.02, 3>"}, []),
        ({"clamp": "(-inf, inf)", "weights": "float16[4,1,1,4]"}, ["mul", "sub"]),
        ({"pool": "average", "gain": "random"}, []),
        ({"pool": "average", "clamp": "(0, 6)"}, []),
        ({"pool": "average", "pads": 1}, ["sub"]),
        ({}, ["sub"]),
    ],
)
def test_scaling_folds_to_whichever_side_is_right(choices, left):
    assert operators(rewritten(normalized(**choices), FoldScaling())) == ["conv", *left, "pool", "conv"]


def test_scaling_folds_across_a_flatten():
    text = """
        input %x: float32[1,2,3]
        const %spread: float32[3] = [2, -4, 8]
        const %w: float32[2,6] = random
        const %b: float32[2] = random
        %scaled: float32[1,2,3] = elementwise(%x, %spread, function="div")
        %shifted: float32[1,2,3] = elementwise(%scaled, %spread, function="add")
        %flat: float32[1,6] = reshape(%shifted, shape=(1, 6))
        %y: float32[1,2] = dense(%flat, %w, %b)
        output %y
    """
    assert operators(rewritten(text, FoldScaling())) == ["reshape", "dense"]


def test_data_far_from_zero_are_centred_before_they_are_summed():
    text = """
        input %pascals: float32[1,4]
        const %mean: float32[] = [101325]
        const %spread: float32[] = [2]
        const %w: float32[2,4] = random
        const %b: float32[2] = random
        %centred: float32[1,4] = elementwise(%pascals, %mean, function="sub")
        %scaled: float32[1,4] = elementwise(%centred, %spread, function="div")
        %y: float32[1,2] = dense(%scaled, %w, %b)
        output %y
    """
    assert operators(rewritten(text, FoldScaling())) == ["sub", "dense"]


SWISH = """
    input %x: int8[4,64]<0.05, -3>
    const %half: float32[] = [0.5]
    %gate: int8[4,64]<0.00390625, -128> = elementwise(%x, function="logistic")
    %swish: int8[4,64]<0.03, -100> = elementwise(%x, %gate, function="mul")
    %real: float32[4,64] = elementwise(%swish, function="convert")
    %halved: float32[4,64] = elementwise(%real, %half, function="mul")
    %y: uint8[4,64]<0.02, 10> = elementwise(%halved, function="convert")
    output %y
"""


def test_a_function_of_one_byte_is_one_table():
    assert_becomes(SWISH, [BuildLookupTables()], "%y#1: uint8[4,64]<0.02, 10> = lookup(%x, %y)")


def test_a_table_starts_from_a_tensor_that_is_stored_anyway():
    first, second = rewritten(SWISH + "output %swish", BuildLookupTables()).nodes
    assert (first.name, second.inputs[0]) == ("swish", first.output)


def test_a_round_trip_through_float_is_nothing():
    text = """
        input %x: int8[8]<0.05, -3>
        %real: float32[8] = elementwise(%x, function="convert")
        %y: int8[8]<0.05, -3> = elementwise(%real, function="convert")
        output %y
    """
    assert operators(rewritten(text, BuildLookupTables())) == ["reshape"]


def test_functions_of_several_values_stay():
    text = """
        input %a: int8[2]<0.05, -3>
        input %b: int8[2]<0.05, -3>
        const %each: int8[2]<0.05, 0> = [1, 2]
        %sum: int8[2]<0.1, 0> = elementwise(%a, %b, function="add")
        %y: int8[2]<0.1, 0> = elementwise(%sum, %each, function="mul")
        %real: float32[2] = elementwise(%y, function="convert")
        output %real
    """
    assert_untouched(text, BuildLookupTables())
