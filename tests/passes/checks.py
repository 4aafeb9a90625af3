"""Text in, text out, with the numbers checked on the way."""

import re
from textwrap import dedent

import numpy as np

from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.pass_manager import run_passes
from tinycc.compiler.text import parse, to_text
from tinycc.data.samples import random_samples


def graph_of(text):
    """`= random` stands for a constant's data."""
    random = np.random.default_rng(0)

    def fill(match):
        size = np.prod([int(length) for length in match[3].split(",")])
        numbers = random.normal(size=size).round(2) if "float" in match[2] else random.integers(-127, 128, size)
        return f"{match[1]}{numbers.tolist()}"

    return parse("tinycc-ir 1\n" + re.sub(r"(: (\w+)\[([\d,]+)\].* = )random", fill, dedent(text)))


def assert_equivalent(before, after, steps=0, samples=8):
    """The ports are the same, and so is every value that both graphs hold."""
    for ports in ("inputs", "outputs"):
        assert [(x.name, x.type) for x in getattr(after, ports)] == [(x.name, x.type) for x in getattr(before, ports)]
    first, second = Interpreter(before), Interpreter(after)
    for sample in random_samples(before.inputs, samples):
        expected, found = {}, {}
        pairs = list(zip(first.run(sample, expected.setdefault), second.run(sample, found.setdefault), strict=True))
        for a, b in pairs + [(expected[value], found[value]) for value in expected.keys() & found.keys()]:
            tolerance = 1e-4 * max(abs(a[np.isfinite(a)]).max(initial=0), 1) if a.dtype.kind == "f" else steps
            np.testing.assert_allclose(b.astype(float), a.astype(float), rtol=0, atol=tolerance)


def rewritten(text, *passes, steps=0):
    graph = graph_of(text)
    original = to_text(graph)
    result = run_passes(graph, passes)
    assert to_text(graph) == original, "a pass changed its input"
    assert_equivalent(graph, result, steps)
    return result


def assert_becomes(text, passes, expected, steps=0):
    """`expected` holds the lines of the result's nodes."""
    lines = to_text(rewritten(text, *passes, steps=steps)).splitlines()
    assert [line for line in lines if line.startswith("%")] == dedent(expected).strip().splitlines()


def assert_untouched(text, *passes):
    graph = graph_of(text)
    assert run_passes(graph, passes) is graph


def operators(graph):
    return [getattr(node.op, "function", node.op.mnemonic) for node in graph.nodes]
