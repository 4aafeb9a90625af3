import io
import tracemalloc
import zipfile

import numpy as np
import pytest

from tests.data.reading import GRAPH, X, Y, assert_is_the_sample, read, taking
from tests.passes.checks import graph_of
from tinycc.data.heads import Labels
from tinycc.data.input_files import read_inputs
from tinycc.data.reader import DataReader, parse_numbers
from tinycc.errors import TinyccError


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (X.tolist(), np.eye(2)[Y]),
        {"x": X.astype(np.float16), "y": ["on", "off"]},
        {"X": X, "Y": ["öffnen".encode(), b"halt"]},
        list(zip(X, Y, strict=True)),
        lambda: (({"x": x}, y) for x, y in [(X[:1], Y[:1]), (X[1:], Y[1:])]),
        lambda: iter([(X, Y)]),
    ],
)
def test_arrays_and_iterables(data):
    assert_is_the_sample(data)


def test_numpy_files(tmp_path):
    np.savez_compressed(tmp_path / "data.npz", x=np.asfortranarray(X), y=Y, classes=["off", "on"], other=[1])
    assert_is_the_sample(tmp_path / "data.npz")
    assert read(tmp_path / "data.npz")[1].class_names == ("off", "on")
    np.save(tmp_path / "data.npy", X[0])
    assert read(str(tmp_path / "data.npy"))[0].tolist() == [[X[0].tolist()]]


def test_several_inputs():
    graph = taking("float32[1,3]", "int32[1]")
    for data in ({"x0": X, "x1": Y}, {"in0": X, "in1": Y}, ([X, Y], None), [[X[0], Y[0]], [X[1], Y[1]]]):
        assert [[x.tolist() for x in sample] for sample in read(data, graph)[1]][1] == [[X[1].tolist()], [0]]


def test_ports_numbered_from_one_get_their_own_arrays():
    graph = graph_of("input %input1: float32[3] input %input2: float32[3] output %input1")
    first, second = next(iter(read({"input1": X, "input2": -X}, graph)[1]))
    assert first.tolist() == (-second).tolist() == X[0].tolist()


def test_scaling_and_stored_integers():
    graph, steps = taking("int8[1,2]<0.5, 10>"), np.array([[12, 14]])
    assert read(steps.astype(np.int8), graph)[0].ravel().tolist() == [1, 2]
    assert read(steps.astype(np.uint8), graph)[0].ravel().tolist() == [12, 14]
    scaling = {"scale": parse_numbers("", "1/4"), "offset": parse_numbers("", "-1,0.5")}
    assert read(steps.astype(np.int8), graph, **scaling)[0].ravel().tolist() == [2, 4]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X.T}, r"shape \[3, 2\].*float32\[1,3\]"),
        ({"x": X[:0]}, "no samples"),
        ({"x": X * [[1], [np.nan]]}, "sample 1 .* NaN"),
        ({"x": X.astype(str)}, "takes numbers"),
        ({"x": X.astype(object)}, "pickles are never loaded"),
        ({"images": X, "y": Y}, "name the samples for 'x' x"),
        ({"x": X, "y": Y[:1]}, r"\[2, 1\] samples"),
        ({"x": X, "y": Y + 1}, "label 2.* 0 to 1"),
        ({"x": X, "y": X}, "3 labels a sample"),
        ({"x": X, "y": ["on", "on"]}, "names 1 classes"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(TinyccError, match=message):
        Labels.of(GRAPH, read(tmp_path / "data.npz")[1])


def save_declared(path, shape, dtype="|i1", zeros=0, method=zipfile.ZIP_DEFLATED):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(zeros))


@pytest.mark.parametrize("reader", [read, lambda path: read_inputs([path], GRAPH.inputs)], ids=["data", "input"])
@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"shape": (1 << 40, 3)}, "past tinycc's limit"),
        ({"shape": (1 << 28, 3)}, "not a whole NumPy file"),
        ({"shape": (1 << 40, 3), "dtype": "<U0"}, "not a whole NumPy file"),
        ({"shape": (2, 3), "zeros": 6, "method": zipfile.ZIP_BZIP2}, "numpy.savez"),
    ],
)
def test_what_a_header_declares_is_not_allocated(tmp_path, reader, declared, message):
    save_declared(tmp_path / "data.npz", **declared)
    tracemalloc.start()
    with pytest.raises(TinyccError, match=message):
        reader(tmp_path / "data.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(("shape", "message"), [((21_000_000, 3), "number of samples"), ((1000, 4), "has the shape")])
def test_an_unfit_archive_is_not_unpacked(tmp_path, monkeypatch, shape, message):
    save_declared(tmp_path / "data.npz", shape, zeros=shape[0] * shape[1])
    monkeypatch.delattr(DataReader, "_new_file")
    with pytest.raises(TinyccError, match=message):
        read(tmp_path / "data.npz")


def test_scaling_cannot_overflow_unnoticed():
    with pytest.raises(TinyccError, match="infinity"):
        read(X * 1e30, scale=parse_numbers("", "1e30"))


def test_fractions_may_have_decimals():
    np.testing.assert_allclose(parse_numbers("", "1/127.5, -0.485/0.229,1e-3"), [1 / 127.5, -0.485 / 0.229, 0.001])
    for text in ("1/0", "1/2/3", "nan", "1e99", "1/"):
        with pytest.raises(TinyccError, match="takes numbers"):
            parse_numbers("", text)


@pytest.mark.parametrize("shape", [(1, 2, 5), (1, 2, 5, 1), (1, 5, 2, 1), (1, 5, 2)], ids=str)
def test_each_channel_has_its_scale_wherever_the_channels_lie(shape):
    x, _ = read(np.ones(shape), taking(f"float32{list(shape)}"), scale=parse_numbers("", "3,4"))
    assert (np.moveaxis(x[0], shape.index(2), -1) == [3, 4]).all()


def test_words_are_numbered_as_the_classes_are_listed(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=["off", "on"], classes=["on", "off"])
    assert_is_the_sample(tmp_path / "data.npz")
