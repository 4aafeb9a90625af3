"""Input past a stated limit is refused with that limit. Accepting any of these would take hours or all the memory."""

import pytest

import tinycc
from tinycc.compiler import limits

HUGE = "float32[64,1024,1024]"
ONE = "const %one: float32[] = [1]"


def ir(*lines):
    return "\n".join(["tinycc-ir 1", *lines])


def loop(steps, start):
    body = 'input %c: float32[1]\n%n: float32[1] = elementwise(%c, function="neg")\noutput %n'
    return ir(start, f"%y: float32[1] = scan(%x, body={{{body}}}, length={steps}, carried=1, sequences=0)", "output %y")


def nested_loops(depth):
    body = "input %x0: float32[1]\noutput %x0"
    for level in range(1, depth + 1):
        scan = f"scan(%x{level}, body={{{body}}}, length=2, carried=1, sequences=0)"
        body = f"input %x{level}: float32[1]\n%y{level}: float32[1] = {scan}\noutput %y{level}"
    return ir(body)


def chain(length):
    layers = (f'%x{i + 1}: float32[1] = elementwise(%x{i}, function="neg")' for i in range(length))
    return ir("input %x0: float32[1]", *layers, f"output %x{length}")


def pooled_constant():
    return ir(
        ONE,
        "%x: float32[1,2048,2048,1] = broadcast(%one, shape=(1, 2048, 2048, 1))",
        '%y: float32[1,1025,1025,1] = pool(%x, kind="max", window=Window(size=(1024, 1024)))',
        "output %y",
    )


def dense(weight, bias):
    constants = f"const %w: float32[1,1] = [{weight}]", f"const %b: float32[1] = [{bias}]"
    return [*constants, "%y: float32[1] = dense(%x, %w, %b)"]


PAST_A_LIMIT = {
    "tensor": ir("input %x: int8[65536,65536]", "output %x"),
    "rank": ir("input %x: int8[1,1,1,1,1,1,1,1,1]", "output %x"),
    "operators": chain(limits.OPERATORS + 1),
    "nesting": nested_loops(limits.NESTING + 1),
    "steps": loop(10**12, "input %x: float32[1]"),
    "resized side": ir(
        "input %x: float32[1,1,1,1]",
        '%y: float32[1,2000000,1,1] = resize(%x, kind="nearest", size=(2000000, 1))',
        "output %y",
    ),
    "constant loop": loop(limits.LOOP_STEPS, "const %x: float32[1] = [1]"),
    "constant pool": pooled_constant(),
    "arena": ir(*(f"input %x{i}: {HUGE}\noutput %x{i}" for i in range(9))),
}


def assert_past_a_limit(path):
    with pytest.raises(tinycc.ModelError, match="past tinycc's limit"):
        tinycc.compile(path)


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_saved_ir(tmp_path, name):
    (tmp_path / "model.tir").write_text(PAST_A_LIMIT[name])
    assert_past_a_limit(tmp_path / "model.tir")


@pytest.mark.parametrize("suffix", ["tflite", "onnx", "keras", "h5", "tir"])
def test_file_size(tmp_path, suffix):
    with (tmp_path / f"model.{suffix}").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    assert_past_a_limit(tmp_path / f"model.{suffix}")


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["const %y: float32[1,0] = []"], "is empty"),
        (dense("inf", "0"), "infinite or NaN"),
        (dense("1", "nan"), "infinite or NaN"),
    ],
)
def test_what_has_no_meaning_in_c_is_refused(tmp_path, lines, complaint):
    (tmp_path / "model.tir").write_text(ir("input %x: float32[1]", *lines, "output %y"))
    with pytest.raises(tinycc.ModelError, match=complaint):
        tinycc.compile(tmp_path / "model.tir")
