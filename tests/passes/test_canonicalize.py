import numpy as np
import pytest
from hypothesis import given, settings

from tests.passes.checks import assert_becomes, assert_equivalent, assert_untouched, operators, rewritten
from tests.strategies import add_conv, generators, layer
from tinycc.passes.canonicalize import Canonicalize

PASSES = [Canonicalize()]


@pytest.mark.parametrize(
    "identity",
    [
        "reshape(%x, shape=(1, 2, 3, 4))",
        "slice(%x, starts=(0, 0, 0, 0), shape=(1, 2, 3, 4), steps=(-1, 1, 1, 1))",
        "pad(%x, pads=((0, 0), (0, 0), (0, 0), (0, 0)))",
        "concat(%x, axis=1)",
        'reduce(%x, kind="mean", axes=(0))',
        'resize(%x, kind="bilinear", size=(2, 3), half_pixel_centers=true)',
        'pool(%x, kind="max", window=Window())',
        'elementwise(%x, function="convert")',
        'elementwise(%one, %x, function="mul")',
    ],
)
def test_identities_go(identity):
    text = f"""
        input %x: float32[1,2,3,4]
        const %one: float32[] = [1]
        %same: float32[1,2,3,4] = {identity}
        %y: float32[1,2,3,4] = softmax(%same)
        output %y
    """
    assert_becomes(text, PASSES, "%y: float32[1,2,3,4] = softmax(%x)")


@pytest.mark.parametrize(
    "change",
    [
        "<0.5, 0> = slice(%x, starts=(0, 3), shape=(1, 4), steps=(1, -1))",
        "<0.25, 0> = reshape(%x, shape=(1, 4))",
        '<0.25, 0> = reduce(%x, kind="mean", axes=(0))',
        '<0.5, 0> = elementwise(%x, function="convert", clamp=(0, inf))',
    ],
)
def test_what_only_looks_like_an_identity_stays(change):
    assert_untouched(f"input %x: int8[1,4]<0.5, 0> %y: int8[1,4]{change} output %y", *PASSES)


def test_movement_merges():
    text = """
        input %a: float32[4,6]
        input %b: float32[4,8]
        const %columns: int32[3] = [-1, 3, 1]
        %joined: float32[4,14] = concat(%a, %b, axis=1)
        %right: float32[4,6] = slice(%joined, starts=(0, 8), shape=(4, 6), steps=(1, 1))
        %picked: float32[4,3] = gather(%right, %columns, axis=1)
        %once: float32[5,3] = pad(%picked, pads=((1, 0), (0, 0)))
        %twice: float32[6,4] = pad(%once, pads=((0, 1), (1, 0)))
        %flat: float32[24] = reshape(%twice, shape=(24))
        %y: float32[2,12] = reshape(%flat, shape=(2, 12))
        output %y
    """
    expected = """
        %picked: float32[4,3] = slice(%b, starts=(0, 7), shape=(4, 3), steps=(1, -2))
        %twice: float32[6,4] = pad(%picked, pads=((1, 1), (1, 0)))
        %y: float32[2,12] = reshape(%twice, shape=(2, 12))
    """
    assert_becomes(text, PASSES, expected)


def test_what_becomes_constant_is_folded():
    text = """
        input %x: float32[2]
        const %c: float32[2] = [1, 2]
        %joined: float32[4] = concat(%c, %x, axis=0)
        %first: float32[2] = slice(%joined, starts=(0), shape=(2), steps=(1))
        %twice: float32[2] = elementwise(%first, %c, function="add")
        %y: float32[2] = elementwise(%twice, %x, function="mul")
        output %y
    """
    assert_becomes(text, PASSES, '%y: float32[2] = elementwise(%x, %twice, function="mul")')


def test_padding_that_no_window_reaches_goes():
    text = """
        input %x: float32[1,1,4,2]
        %y: float32[1,1,2,2] = pool(%x, kind="max", window=Window(size=(3, 3), strides=(3, 2), pads=((2, 2), (1, 1))))
        output %y
    """
    _, pool, _ = rewritten(text, *PASSES).nodes
    assert (pool.op.window.size, pool.op.window.pads) == ((3, 1), ((1, 0), (0, 0)))


def test_changes_of_sign_cancel():
    text = """
        input %x: float32[8]
        %unsigned: uint8[8]<0.01, 120> = elementwise(%x, function="convert")
        %signed: int8[8]<0.01, -8> = elementwise(%unsigned, function="convert")
        %y: float32[8] = elementwise(%signed, function="convert")
        output %y
    """
    expected = """
        %signed: int8[8]<0.01, -8> = elementwise(%x, function="convert")
        %y: float32[8] = elementwise(%signed, function="convert")
    """
    assert_becomes(text, PASSES, expected)


def test_time_becomes_the_rows_from_one_layer_to_the_next():
    text = """
        input %x: float32[1,1,9,2]
        const %w: float32[2,1,3,2] = random
        const %b: float32[2] = random
        const %gain: float32[9,1] = random
        %a: float32[1,1,7,2] = conv(%x, %w, %b, window=Window(size=(1, 3)))
        %padded: float32[1,1,9,2] = conv(%a, %w, %b, window=Window(size=(1, 3), pads=((0, 0), (2, 2))))
        %flat: float32[1,9,2] = reshape(%padded, shape=(1, 9, 2))
        %scaled: float32[1,9,2] = elementwise(%flat, %gain, function="mul")
        %wide: float32[1,1,9,2] = reshape(%scaled, shape=(1, 1, 9, 2))
        %sum: float32[1,1,9,2] = elementwise(%x, %wide, function="add")
        %y: float32[1,1,4,2] = pool(%sum, kind="max", window=Window(size=(1, 2), strides=(1, 2)))
        output %y
    """
    graph = rewritten(text, *PASSES)
    working = [node for node in graph.nodes if node.op.mnemonic != "reshape"]
    assert [node.output.type.shape for node in working] == [(1, rows, 1, 2) for rows in (7, 9, 9, 9, 4)]
    assert operators(graph) == ["reshape", "conv", "conv", "mul", "reshape", "add", "pool", "reshape"]


@pytest.mark.parametrize("quant", ["<0.013, 0>", "<(0.013, 0.007), (0, 0), axis=0>"])
def test_a_padded_window_on_one_pixel_is_dense(quant):
    text = f"""
        input %x: int8[1,1,1,4]<0.1, 3>
        const %w: int8[2,3,3,4]{quant} = random
        const %b: int32[2] = random
        %y: int8[1,1,1,2]<0.3, 0> = conv(%x, %w, %b, clamp=(0, 6), window=Window(size=(3, 3), pads=((1, 1), (1, 1))))
        output %y
    """
    assert_becomes(text, PASSES, "%y: int8[1,1,1,2]<0.3, 0> = dense(%x, %w, %b, clamp=(0, 6))")


@settings(max_examples=200)
@given(generators)
def test_cutting_taps_keeps_the_bits(random):
    pads = tuple(tuple(pair) for pair in random.integers(4, 9, (2, 2)).tolist())
    graph = layer(
        random, add_conv, (1, *random.integers(1, 4, 2).tolist(), 2), pads=pads if random.random() < 0.3 else None
    )
    result = Canonicalize()(graph)
    assert_equivalent(graph, result, samples=1)
    assert result.macs <= graph.macs


def test_a_constant_matrix_makes_a_dense_layer():
    text = """
        input %x: int8[3,4]<0.1, 3>
        const %m: int8[4,2]<0.02, -5> = random
        %y: int8[3,2]<0.4, 0> = matmul(%x, %m)
        output %y
    """
    (node,) = rewritten(text, *PASSES).nodes
    assert node.op.mnemonic == "dense" and not np.any(node.inputs[2].array)
