"""A model that comes as C source gives the bytes of its .tflite file."""

import pytest

import tinycc
from tests.frontends.tflite.layers import RandomModel
from tinycc import frontends
from tinycc.errors import ModelError
from tinycc.frontends.tflite.c_array import model_in_source

SOURCES = {
    "xxd": "unsigned char model[] = {\n  BYTES\n};\nunsigned int model_len = 4;\n",
    "tflm": '/* A licence, {with} braces */\r\n#include "model.h"\r\nalignas(16) const uint8_t g[] = {BYTES,};\r\n',
    "arduino": 'extern "C" { const int size[] = {1, 2};\n// old[] = {BYTES};\nconst byte m[9] PROGMEM {/**/BYTES}; }',
}
SPELLINGS = {
    "hex": "0x{:02x}".format,
    "short": "0X{:X}U".format,
    "decimal": str,
    "octal": "0{:o}".format,
    "signed": lambda byte: f"(char){(byte ^ 128) - 128}",
}


@pytest.fixture(scope="module")
def content():
    model = RandomModel("int8")
    model.dense(model.x(1, 8), model.weights(4, 8))
    return model.to_bytes()


def written(path, source, content, spell=hex):
    path.write_bytes(source.replace("BYTES", ", ".join(map(spell, content))).encode())
    return path


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_array_gives_the_files_bytes(source, spelling, content, tmp_path):
    assert model_in_source(written(tmp_path / "model.h", SOURCES[source], content, SPELLINGS[spelling])) == content


def test_array_compiles_and_is_held_to_tflm(content, tmp_path):
    result = tinycc.verify(written(tmp_path / "model_data.CPP", SOURCES["xxd"], content))
    assert result.passed and "not run" not in str(result)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("extern const unsigned char model[];", "give the source file that has its bytes"),
        ("char model[] = {BYTES", "no whole C array"),
        ("#if INT8\nchar a[] = {BYTES};\n#else\nchar a[] = {BYTES};\n#endif", "holds 2 models"),
        ("char model[] = {BYTES, 0x100};", "'0x100', which is not a byte"),
        ("char model[] = {BYTES,\n#if MORE\n1\n#endif\n};", "not a byte"),
    ],
)
def test_doubtful_source_is_refused(source, reason, content, tmp_path):
    with pytest.raises(ModelError, match=reason):
        frontends.load(written(tmp_path / "model.cc", source, content))
