from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.text import parse, read, to_text
from tinycc.compiler.types import DType
from tinycc.errors import ModelError

SAMPLE = Path(__file__).with_name("sample_v1.tir")
TEXT = SAMPLE.read_text()


def test_a_version_1_file_still_reads_prints_and_runs():
    graph = read(SAMPLE)
    assert to_text(graph) == TEXT
    chosen, table = Interpreter(graph).run([np.arange(6, dtype=np.int8).reshape(1, 3, 2, 1)])
    assert chosen.tolist() == [[1.0, 2.125], [1.0, 2.875], [1.0, 1.625]]
    assert table.tolist() == list(range(33))


@given(st.lists(st.text(st.characters()), min_size=1, max_size=4), st.sampled_from(DType), st.data())
def test_any_names_and_data_come_back(names, dtype, data):
    array = data.draw(arrays(dtype.numpy, data.draw(st.sampled_from([(), (2, 3), (5, 9)]))))
    graph = Graph(outputs=[Value.constant(array, name) for name in names * 2])
    copy = parse(to_text(graph))
    assert [(value.name, value.type) for value in copy.outputs] == [(value.name, value.type) for value in graph.outputs]
    np.testing.assert_array_equal(copy.outputs[0].array, array, strict=True)


def test_a_dump_leaves_out_large_constants_and_says_why_it_cannot_be_read():
    dump = to_text(parse(TEXT), weights=False)
    assert "const %table: int8[33] = ...\n" in dump
    with pytest.raises(ModelError, match=r"line 20 .* weights were left out"):
        parse(dump)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tinycc-ir 1", "tinycc-ir 2", "upgrade tinycc"),
        ("= pool(", "= swim(", "line 8 .* no operator 'swim'"),
        ('kind="max"', 'kind="median"', "median"),
        ('kind="max"', 'kind="max", colour=3', "cannot take 'colour'"),
        ('kind="max", ', "", "missing .* 'kind'"),
        ("size=(1, 2)", "size=(1, 2, 3)", "expected 2 items"),
        ("[1, -2, 3, 4]", "[1, -2, 3, 400]", "out of bounds"),
        ("float32[2] = [0.0", "float32[99999,99999] = [0.0", "past tinycc's limit"),
        ("update %memory = %last\n", "", "has no update"),
        ("(%carried, %step,", "(%carried, %memory,", "read before it is computed"),
        ("body={", "body={" + "%a: bool[] = scan(body={" * 2, "name of a new value"),
        ("body={", "body={" + "".join(f"%a{i}: bool[] = scan(body={{" for i in range(999)), "nesting"),
    ],
    ids=lambda text: text[:24],
)
def test_damage_is_named(old, new, message):
    with pytest.raises(ModelError, match=message):
        parse(TEXT.replace(old, new))


def test_unreadable_files_are_refused(tmp_path):
    (tmp_path / "binary.tir").write_bytes(b"\xff\xfe\x00")
    for name in ("binary.tir", "absent.tir"):
        with pytest.raises(ModelError, match="cannot read"):
            read(tmp_path / name)
