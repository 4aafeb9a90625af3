from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings

from tests.passes.checks import assert_becomes, assert_equivalent, graph_of, operators, rewritten
from tests.strategies import generators, network
from tinycc.compiler.pass_manager import Pass, run_passes
from tinycc.compiler.types import DType
from tinycc.errors import ModelError, TinyccError
from tinycc.passes import PIPELINE, optimize
from tinycc.passes.order_operators import OrderOperators

TWICE = """
    input %x: float32[2]
    const %a: float32[2] = [1, 2]
    const %b: float32[2] = [1, 2]
    %first: float32[2] = elementwise(%x, %a, function="pow")
    %second: float32[2] = elementwise(%x, %b, function="pow")
    %same: float32[2] = reshape(%x, shape=(2))
    %folded: float32[2] = elementwise(%a, %b, function="add")
    %unused: float32[2] = softmax(%x)
    output %first
    output %second
    output %second
    output %same
    output %folded
"""


def test_outputs_keep_their_names_whatever_becomes_of_them():
    expected = """
        %first: float32[2] = elementwise(%x, %a, function="pow")
        %second: float32[2] = reshape(%first, shape=(2))
        %same: float32[2] = reshape(%x, shape=(2))
    """
    assert_becomes(TWICE, PIPELINE, expected)


def test_passes_reach_into_loops_and_follow_states():
    text = """
        input %x: float32[3,2]
        state %memory: float32[2] = [1, 2]
        state %older: float32[2] = [3, 4]
        state %unread: float32[2] = [0, 0]
        %last: float32[2] = scan(%older, %x, body={
          input %carried: float32[2]
          input %step: float32[2]
          %sum: float32[2] = elementwise(%carried, %step, function="add")
          %relu: float32[2] = elementwise(%sum, function="convert", clamp=(0, inf))
          output %relu
        }, length=3, carried=1, sequences=1)
        %copy: float32[2] = reshape(%last, shape=(2))
        %count: float32[2] = elementwise(%unread, %last, function="add")
        update %memory = %copy
        update %older = %memory
        update %unread = %count
        output %last
    """
    graph = rewritten(text, *PIPELINE)
    assert (operators(graph), operators(graph.nodes[0].op.body)) == (["scan"], ["add"])
    assert [state.value.name for state in graph.states] == ["memory", "older"]


def test_branches_run_unbroken_and_in_the_cheaper_order():
    text = """
        input %x: float32[1,4]
        %a1: float32[8,4] = broadcast(%x, shape=(8, 4))
        %b1: float32[64,4] = broadcast(%x, shape=(64, 4))
        %a2: float32[8,4] = softmax(%a1)
        %b2: float32[64,4] = softmax(%b1)
        %b3: float32[1,4] = reduce(%b2, kind="max", axes=(0))
        %y: float32[8,4] = elementwise(%a2, %b3, function="add")
        output %y
    """
    assert [node.name for node in rewritten(text, OrderOperators()).nodes] == ["b1", "b2", "b3", "a1", "a2", "y"]


def test_stages_are_shown_and_can_be_skipped():
    stages = []
    optimize(graph_of(TWICE), lambda name, graph: stages.append(name), skip=["canonicalize"])
    assert stages == [step.name for step in PIPELINE if step.name != "canonicalize"]
    with pytest.raises(TinyccError, match=r"no pass 'fuse'.*fuse-padding"):
        optimize(graph_of(TWICE), skip=["fuse"])


def test_a_pass_that_breaks_the_graph_is_named():
    @dataclass(frozen=True)
    class Forget(Pass):
        name = "forget"

        def run(self, graph):
            return replace(graph, nodes=[])

    with pytest.raises(ModelError, match=r"forget.*read before"):
        run_passes(graph_of(TWICE), [Forget()])


def test_long_chains_need_no_deep_recursion():
    turns = [f"%{n + 1}: float32[2] = slice(%{n}, starts=(1), shape=(2), steps=(-1))" for n in range(0, 1200, 2)]
    clips = [f"%{n + 1}: float32[2] = concat(%{n}, axis=0)" for n in range(1, 1200, 2)]
    lines = [line for pair in zip(turns, clips, strict=True) for line in pair]
    ending = '%y: int8[2]<0.1, 0> = elementwise(%1200, function="convert") output %y'
    graph = graph_of("\n".join(["simulated input %0: float32[2]", *lines, ending]))
    assert_equivalent(graph, optimize(graph, skip=["canonicalize"]), samples=1)
    assert operators(optimize(graph)) == ["convert"]


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16, DType.FLOAT32])
@settings(max_examples=50)
@given(generators)
def test_random_networks_keep_their_numbers(dtype, random):
    graph = network(random, dtype=dtype)
    assert_equivalent(graph, optimize(graph), samples=2)
