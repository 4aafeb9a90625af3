import re

import numpy as np
import pytest

import tinycc
from tests.codegen.plain import cases
from tinycc.compiler.builder import Builder
from tinycc.errors import ToolError
from tinycc.targets.toolchain import call
from tinycc.targets.xtensa import XTENSA
from tinycc.targets.xtensa.toolchain import COMPILE

TOOLCHAIN = XTENSA.toolchain


def build(work, text, level="-O2"):
    source = work / "main.c"
    source.write_text(f'#include <stdint.h>\n#include <string.h>\n#include "board.h"\n{text}')
    return TOOLCHAIN.build([source], [level], work)


def apply(work, c_type, expressions, a, b, level="-O2"):
    """Each C expression of `a` and `b`, for each pair."""
    results = ", ".join(expressions)
    firmware = build(
        work,
        f"""#include <math.h>
        int main(void) {{
            {c_type} a, b;
            while (board_read(&a, sizeof a) && board_read(&b, sizeof b)) {{
                {c_type} results[] = {{{results}}};
                board_write(results, sizeof results);
            }}
            return 0;
        }}""",
        level,
    )
    np.stack([a, b], axis=1).tofile(work / "input.bin")
    TOOLCHAIN.run(firmware, work, 60)
    return np.fromfile(work / "output.bin", a.dtype).reshape(len(a), -1).T


@pytest.mark.parametrize("level", ["-O0", "-Oz"])
def test_64_bit_arithmetic(tmp_path, level):
    random = np.random.default_rng(0)
    a, b = random.integers(-(2**62), 2**62, (2, 500)) >> random.integers(0, 60, (2, 500))
    b[b == 0] = 1
    expected = {
        "(uint64_t)a * b": a * b,
        "(int64_t)(int32_t)a * (int32_t)b": a.astype(np.int32).astype(np.int64) * b.astype(np.int32),
        "a % b": np.fmod(a, b),
        "a / b": (a - np.fmod(a, b)) // b,
        "a >> (b & 63)": a >> (b & 63),
        "(uint64_t)a << (b & 63)": a << (b & 63),
        "(int64_t)(float)a": a.astype(np.float32).astype(np.int64),
    }
    np.testing.assert_array_equal(apply(tmp_path, "int64_t", expected, a, b, level), list(expected.values()))


def test_float_division_and_roots_round_as_ieee_does(tmp_path):
    special = np.array([0, -0.0, 1, -3, np.inf, np.nan, 1e-45, 1e-39, 3e38], np.float32)
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 3000), np.uint32).view(np.float32)
    a, b = np.append(a, special.repeat(len(special))), np.append(b, np.tile(special, len(special)))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(tmp_path, "float", ["a / b", "sqrtf(a)"], a, b), [a / b, np.sqrt(a)])


def test_a_crash_of_clang_is_reported_and_leaves_no_reproducer(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.raises(ToolError):
        build(tmp_path, "#pragma clang __debug crash")
    assert [path.name for path in tmp_path.iterdir()] == ["main.c"]


def test_deep_calls_and_far_literals(tmp_path):
    padding = r'__asm__ volatile("j 1f\n .space 100000\n1:");'
    functions = "\n".join(
        f"int f{i}(int n) {{ {padding} return n ? f{(i + 1) % 4}(n - 1) ^ (n + 100000) : 0; }}" for i in range(4)
    )
    expected = np.bitwise_xor.reduce(np.arange(1, 51) + 100000)
    text = f"int f1(int), f2(int), f3(int);\n{functions}\nint main(void) {{ return f0(50) != {expected}; }}"
    assert TOOLCHAIN.profile(build(tmp_path, text, "-O0"), tmp_path, 60) == {}


@pytest.mark.parametrize("family", ["conversions", "float functions", "pool", "softmax"])
def test_generated_code_needs_no_support_library(tmp_path, family):
    builder = Builder()
    for graph in cases.FAMILIES[family](np.random.default_rng(0)):
        builder.graph.inputs += graph.inputs
        builder.graph.outputs += builder.add(graph.nodes[0])
    folder = tinycc.compile(builder.graph, "portable", name="net").write(tmp_path / "net")
    assembly = call([*COMPILE, "-O2", "-S", folder / "net.c", "-o", "-"], tmp_path)
    assert set(re.findall(r"\b__[a-z]+[sd][fi]\d?\b", assembly)) == set()
