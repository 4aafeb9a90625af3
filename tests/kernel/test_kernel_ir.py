import subprocess
from textwrap import dedent

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinycc.compiler.text import parse
from tinycc.kernel import band
from tinycc.kernel.analysis import Prices, work_of
from tinycc.kernel.band import BAND_VARIABLES, ROW, ROWS
from tinycc.kernel.build import add_to, assign, call, declared, function, let, loop, stage, walk, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Var, all_of, any_of, explained, minimum, number, select, substituted
from tinycc.kernel.expressions import lift as constant
from tinycc.kernel.printer import expression_text, to_text
from tinycc.kernel.simplify import simplified
from tinycc.kernel.statements import Assembly
from tinycc.kernel.to_c import CWriter
from tinycc.kernel.types import FLOAT, INT8, INT16, INT32, WORD
from tinycc.kernel.verifier import KernelError, verify
from tinycc.targets.drivers.loops import chunked

NODE = parse("""tinycc-ir 1
input %x: float32[6, 10]
%y: float32[6, 10] = elementwise(%x, function="abs")
output %y
""").nodes[0]
X, Y = band.operand(NODE), band.result(NODE)
i, j, count = Var("i"), Var("j"), Var("count")
DOT = Assembly(
    "dot",
    "Multiplies.",
    declared("float *y, const float *x, const int8_t *w, int count"),
    lambda symbol: [f"{symbol}_loop:", "ret"],
    lambda given: 5 + 2 * given["count"],
    code_bytes=40,
)


def chunks_kernel():
    weights, staged = band.constant("weights", np.ones(30, np.int8)), Var("staged", FLOAT.pointer(writable=True))
    each = [stage(staged, X + i, count), call(DOT, Y + i, staged, weights.span(30), count)]
    return function(
        "chunks",
        "Takes 16 at a time.",
        let(staged, band.scratch(64).viewed_as(FLOAT)),
        chunked(i, count, ROWS * 10, 16, each),
    )


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (ROW * 1 + 0, "row"),
        ((ROW * 2 - 1) * 3 + ROW, "row * 7 - 3"),
        ((i - j) * 640, "(i - j) * 640"),
        (5 - i, "5 - i"),
        (i - i, "0"),
        (X + i + j * 2 - 1, "x0 + (i + j * 2 - 1)"),
        ((X + i)[1], "x0[i + 1]"),
        (X[0] * 1.5 - 0.5, "x0[0] * 1.5f - 0.5f"),
        (X[0] - (X[1] - X[2]), "x0[0] - (x0[1] - x0[2])"),
        (i * (j // 2), "i * (j / 2)"),
        (((i + 1) >> 2 & 3).equals(0), "(((i + 1) >> 2) & 3) == 0"),
        (any_of(all_of(i < 0, 1, j >= 2), i > j), "(i < 0 && j >= 2) || i > j"),
        (all_of(i < 0, 0), "0"),
        (select(i < 1, X, X + 4).viewed_as(WORD)[0], "((const tinycc_word *)(i < 1 ? x0 : x0 + 4))[0]"),
        (explained(211, "the zero point, staged") * 1, "211 /* the zero point, staged */"),
    ],
)
def test_expressions_fold_and_keep_their_meaning(expr, text):
    assert expression_text(expr) == text


_indices = st.recursive(
    st.sampled_from([i, j]) | st.integers(-4, 4).map(constant),
    lambda inner: st.builds(
        lambda f, a, b: f(a, b),
        st.sampled_from([type(i).__add__, type(i).__sub__, type(i).__mul__, minimum]),
        inner,
        inner,
    ),
    max_leaves=8,
)


@given(_indices, st.integers(-9, 9), st.integers(-9, 9))
def test_an_index_folds_to_what_its_text_computes(index, a, b):
    folded = substituted(index, {"i": constant(a), "j": constant(b)})
    assert number(folded) == eval(expression_text(index), {"i": a, "j": b, "tinycc_min": min})


def test_a_kernel_prints_with_the_parameters_that_it_uses():
    assert to_text(chunks_kernel()) == dedent("""\
        kernel chunks
          takes scratch: void * in working, aligned to 4, 64 bytes
          takes weights: const int8_t * in flash, aligned to 4, 30 bytes
          takes x0: const float * in tensor, aligned to 4
          takes y: float * in tensor, aligned to 4
          takes rows: int
          let staged: float * = (float *)scratch
          for i from 0 to rows * 10 by 16:
            let count: int = tinycc_min(rows * 10 - i, 16)
            stage count at staged from x0 + i
            call dot(y + i, staged, weights [30 bytes], count)
        """)


def test_a_band_of_one_row_leaves_no_loop_in_the_c():
    writer = CWriter("kws", lambda routine: f"kws_{routine.name}")
    assert writer.definition(simplified(chunks_kernel(), {"rows": 1})) == dedent("""\
        /* Takes 16 at a time. */
        static void kws_chunks(void *scratch, const int8_t *weights, const float *x0, float *y) {
            KWS_WRITES_MEMORY();
            float *staged = (float *)scratch;
            kws_move(staged, x0, 40);
            kws_dot(y, staged, weights, 10);
        }""")


def test_costs_sizes_and_traffic_come_from_the_ir():
    work = work_of(chunks_kernel(), {"rows": 6})
    assert work.assembly_cycles == 4 * 5 + 2 * 60
    assert work.traffic == {"x0": 240, "scratch": 240, "weights": 4 * 30}
    kernel = Kernel.of(chunks_kernel(), NODE, Prices(operation=0, staged_byte=0.5), "chunks")
    assert (kernel.cost(6), kernel.passes(6), kernel.passes(1)) == (140 + 120, 4, 1)
    assert (kernel.weight_bytes, kernel.scratch_bytes) == (30, 64)


VECTOR = Assembly("vector", "", (Buffer("x", FLOAT.pointer(), alignment=16),), lambda _: [], lambda _: 1, 4)
ALIGNED = Buffer("x0", X.type, alignment=16)
POINTER = Var("p", X.type)


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ([assign(Y[i], 0.0)], "i is not declared"),
        ([loop(i, 4, loop(i, 4, assign(Y[i], 0.0)))], "i is declared twice"),
        ([when(ROW, let(i, 1), assign(Y[i], 0.0)), assign(Y[i], 0.0)], "outside its block"),
        ([assign(X[0], 0.0)], "x0 is read-only"),
        ([let(i, 1), assign(Y[0], Var("i", INT32))], "declared int and used as int32_t"),
        ([call(DOT, Y, X, X, 1)], r"x0 is const float \*, where const int8_t \* is needed"),
        ([loop(i, 8, call(VECTOR, ALIGNED + i), step=2)], "alignment of 16"),
        ([let(POINTER, ALIGNED), walk(3, {POINTER: 4}, call(VECTOR, POINTER), add_to(POINTER, 1))], "alignment of 16"),
    ],
)
def test_the_verifier_names_the_fault(body, fault):
    with pytest.raises(KernelError, match=fault):
        verify(function("faulty", "", body), BAND_VARIABLES)


def test_the_verifier_follows_alignment_through_loops():
    verify(
        function(
            "sound", "", loop(i, 8, let(POINTER, ALIGNED + i), walk(3, {POINTER: 8}, call(VECTOR, POINTER)), step=4)
        )
    )


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_staging_pads_widens_and_copies_at_every_offset(tmp_path, compiler):
    to, source = Var("to", INT16.pointer(writable=True)), Var("source", INT8.pointer())
    staging = function("staging", "", stage(to, -3, count), stage(to + count, source, 3), stage(to + count + 3, to, 2))
    runtime = band.__file__.replace("kernel/band.py", "runtime_c/tinycc_memory.h")
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "{runtime}"
        {CWriter("tinycc", lambda routine: routine.name).definition(staging)}
        int main(void) {{
            const int8_t bytes[] = {{-128, 1, 127}};
            for (int count = 2; count < 24; count++) {{
                int16_t out[32] = {{0}};
                staging(bytes, out + count % 2, count);
                for (int k = 0; k < 32; k++) printf("%d ", out[k]);
            }}
        }}""")
    subprocess.run([compiler, "-O2", "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = np.array(subprocess.check_output(tmp_path / "main").split(), int).reshape(-1, 32).tolist()
    assert printed == [([0] * (n % 2) + [-3] * n + [-128, 1, 127, -3, -3] + [0] * 32)[:32] for n in range(2, 24)]
