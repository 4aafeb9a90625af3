"""Branches on constants and loops of a fixed length."""

import numpy as np
import pytest
from onnx import TensorProto, helper, parser

from tests.frontends.onnx.models import assert_close, floats, run_onnxruntime
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Scan
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx import import_model

HEADER = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>'
BRANCH = """
    g (float[n, 3] x, int64 rate) => (float[n, 3] y) <int64 usual = {16000}> {
        is_usual = Equal(rate, usual)
        y = If(is_usual) <
            then_branch = a () => (float[n, 3] out) { out = Tanh(x) },
            else_branch = b () => (float[n, 3] out) { out = Asinh(x) }
        >
    }
"""
LOOP = """
    g (float[5, 3] x, float[3] start) => (float[3] last, float[?, 3] all)
    <int64 most = {100}, bool go = {1}, int64 zero = {0}, int64 one = {1}, int64 five = {5}, float big = {9.0}> {
        count, last, all = Loop(most, go, zero, start) <
            body = step (int64 i, bool c, int64 n, float[3] h) => (bool on, int64 m, float[3] next, float[3] seen) {
                m = Add(n, one)
                row = Gather(x, i)
                next = Add(h, row)
                seen = Tanh(next)
                peak = ReduceMax<keepdims = 0>(next)
                on = Less(%s)
            }
        >
    }
"""


def parse(text):
    return parser.parse_model(HEADER + text)


def imported(model, *sample):
    graph = import_model(model)
    verify(graph)
    assert_close(Interpreter(graph).run(sample), run_onnxruntime(model, sample))
    return graph


def test_pinned_input_picks_a_branch_and_the_other_may_hold_anything():
    graph = import_model(parse(BRANCH), ImportOptions({"x": (2, 3)}, {"rate": 16000}))
    assert_close(Interpreter(graph).run([floats(2, 3)]), [np.tanh(floats(2, 3))])


def test_branch_on_data_points_to_input_value():
    with pytest.raises(ModelError, match=r"If .*--input-value"):
        import_model(parse(BRANCH))


def test_counted_loop_is_a_scan():
    graph = imported(parse(LOOP % "m, five"), floats(5, 3), floats(3))
    assert [node.op.length for node in graph.nodes if isinstance(node.op, Scan)] == [5]


def test_weights_that_a_loop_hands_on_stay_constant():
    model = parse("""
        g (float[1, 1, 4] x) => (float[1, 1, 1] kept, float[1, 1, 4] last) <int64 n = {3}, float[1, 1, 1] w = {2.0}> {
            kept, last = Loop(n, , w, x) <
                body = step (int64 i, bool c, float[1, 1, 1] u, float[1, 1, 4] h)
                    => (bool d, float[1, 1, 1] v, float[1, 1, 4] k) {
                    d = Identity(c)
                    v = Identity(u)
                    k = Conv(h, u)
                }
            >
        }
    """)
    imported(model, floats(1, 1, 4))


def test_loop_that_stops_on_data_is_refused():
    with pytest.raises(ModelError, match="depends on the data"):
        import_model(parse(LOOP % "peak, big"))


@pytest.mark.parametrize("directions", [(0, 0, 0), (1, 1, 1), (0, 1, 0), (1, 0, 0)])
def test_scan_directions_and_axes(directions):
    model = parse("""
        g (float[3] start, float[4, 3] x, float[3, 4] z) => (float[3] last, float[3, 4] all) {
            last, all = Scan(start, x, z) <
                num_scan_inputs = 2, scan_input_axes = [0, 1], scan_output_axes = [1],
                body = step (float[3] h, float[3] a, float[3] b) => (float[3] next, float[3] seen) {
                    kept = Mul(h, b)
                    next = Add(kept, a)
                    seen = Sub(next, start)
                }
            >
        }
    """)
    sides = {"scan_input_directions": directions[:2], "scan_output_directions": directions[2:]}
    model.graph.node[0].attribute.extend(helper.make_attribute(*side) for side in sides.items())
    imported(model, floats(3), floats(4, 3), floats(3, 4))


def test_local_functions_are_expanded():
    model = parse("""
        g (float[3] x) => (float[3] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["" : 17]>
        Twice (a) => (b) { b = Add(a, a) }
    """)
    imported(model, floats(3))


def test_ports_keep_their_names_when_they_share_a_tensor():
    model = parse("g (float[3] x) => (float[3] a, float[3] b) { a = Identity(x)\n b = Identity(a) }")
    model.graph.output.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [3]))
    assert [value.name for value in imported(model, floats(3)).outputs] == ["a", "b", "x"]
