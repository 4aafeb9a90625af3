import json
import random
from pathlib import Path

import pytest

import tinycc
from tests.mutation.damage import damaged_bytes
from tinycc.validation.golden.file import read_golden

SAMPLE = Path(__file__).with_name("version1") / "float32.golden"


def contents(golden):
    return golden.layers, golden.sizes, [array.tobytes() for array in (*golden.inputs, *golden.outputs)]


def test_damaged_bytes_are_refused_or_change_nothing(tmp_path):
    chance, data, path, refused = random.Random(0), SAMPLE.read_bytes(), tmp_path / "a", 0
    expected = contents(read_golden(SAMPLE))
    for _ in range(2000):
        path.write_bytes(damaged_bytes(data, chance))
        try:
            assert contents(read_golden(path)) == expected
        except tinycc.TinyccError:
            refused += 1
    assert refused > 1700


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reformatting_does_no_harm(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_bytes()), indent=4, sort_keys=True)
    (tmp_path / "a").write_text(text, encoding, newline="\r\n")
    assert contents(read_golden(tmp_path / "a")) == contents(read_golden(SAMPLE))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade tinycc"),
        (lambda text: text.replace('"stem"', '"stam"'), "checksum is wrong"),
        (lambda text: text[:500], "is damaged or is not a golden file"),
        (lambda text: "", "is damaged or is not a golden file"),
        (lambda text: "[" * 100_000, "is damaged or is not a golden file"),
        (lambda text: '{"version": 1}', "some other JSON"),
    ],
)
def test_the_error_names_the_cause(tmp_path, change, message):
    (tmp_path / "a").write_text(change(SAMPLE.read_text()))
    with pytest.raises(tinycc.TinyccError, match=message):
        read_golden(tmp_path / "a")
