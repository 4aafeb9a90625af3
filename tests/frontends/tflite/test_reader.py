"""The reader sees in a file what LiteRT's own schema wrote there."""

import re

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tinycc
from tests.tflite_writer import Model
from tinycc.frontends.tflite import SUPPORTED, reader


@pytest.fixture
def read_edited(tmp_path):
    """Reads a model of one operator, once `edit` has changed its tables."""

    def read(edit, appended=b""):
        model, builder = Model(), flatbuffers.Builder()
        model.op("NEG", model.input((4,)), shape=(4,))
        tables = schema.ModelT.InitFromPackedBuf(model.to_bytes())
        edit(tables, tables.subgraphs[0].operators[0])
        builder.Finish(tables.Pack(builder), b"TFL3")
        (tmp_path / "model.tflite").write_bytes(bytes(builder.Output()).ljust(4096, b"\0") + appended)
        return reader.read(tmp_path / "model.tflite").subgraphs[0].operators[0]

    return read


@pytest.mark.parametrize("fields", ["old", "new", "both"])
def test_operator_code_is_read_from_either_field(fields, read_edited):
    for kind in (kind for kind in SUPPORTED if not kind.startswith("CUSTOM")):
        number = getattr(schema.BuiltinOperator, kind)

        def edit(model, operator, number=number):
            model.operatorCodes[0].deprecatedBuiltinCode = 0 if fields == "new" else min(number, 127)
            model.operatorCodes[0].builtinCode = 0 if fields == "old" and number < 127 else number

        assert read_edited(edit).kind == kind


@pytest.mark.parametrize("changed", [False, True])
def test_every_option_is_read_as_written(changed, read_edited):
    for code, kind in list(reader.OPTION_TABLES.items())[1:]:
        table, expected = getattr(schema, f"{kind}T")(), {}
        for position, (field, default) in enumerate(list(vars(table).items())[: len(reader._fields(kind))]):
            if default is not None:
                other = not default if isinstance(default, bool) else default + position + 1
                setattr(table, field, other if changed else default)
                expected[re.sub("(?=[A-Z])", "_", field).lower()] = getattr(table, field)

        def edit(model, operator, code=code, table=table):
            operator.builtinOptionsType, operator.builtinOptions = code, table

        assert expected.items() <= read_edited(edit).options.items(), kind


def test_custom_options_past_the_flatbuffer(read_edited):
    def edit(model, operator):
        operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 4096, 3

    assert read_edited(edit, b"abcd").custom_options.tobytes() == b"abc"


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["MUL", "ADD", "SUB"])
def test_zero_state_with_the_scale_zero(dtype, kind, load):
    model, x = Model(), np.arange(-100, 100, dtype=dtype)
    state = model.constant(np.zeros_like(x), (0.0, 0))
    model.op(kind, model.input(x.shape, dtype, (0.03, 0)), state, shape=x.shape)
    y = tinycc.compile(load(model)).run(x)
    assert np.array_equal(y, 0 * x if kind == "MUL" else x)
