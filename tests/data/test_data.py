import io
import tracemalloc
import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.compression.models import mlp
from tests.passes.checks import graph_of
from tinycc.audio import PRESETS
from tinycc.data.heads import Labels
from tinycc.data.input_files import read_inputs
from tinycc.data.reader import DataReader, parse_numbers
from tinycc.errors import TinyccError

GRAPH = mlp((3, 2), softmax=True)
X = np.array([[1.5, -2, 3], [4, 5, 6.25]], np.float32)
Y = np.array([1, 0])


def taking(*types):
    return graph_of("".join(f"input %in{index}: {type} " for index, type in enumerate(types)) + "output %in0")


def read(data, graph=GRAPH, **options):
    dataset = DataReader(graph, **options).read(data, "data")
    return np.array([sample[0] for sample in dataset]), dataset


def assert_is_the_sample(data):
    x, dataset = read(data)
    np.testing.assert_array_equal(x, X[:, None], strict=True)
    assert Labels.of(GRAPH, dataset).values.ravel().tolist() == [1, 0]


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
    "text",
    [
        "1.5,-2,3,1\n4,5,6.25,0",
        '\ufeffLabel,"a, in g",b,c\r\n1,1.5,-2,3\r\n\r\n0,4,5,"6.25"\r\n,,,\r\n',
        "sep=;\nWalk 3;;;\na;b;c;class;\n1,5;\N{MINUS SIGN}2;3;on;\n4;5;6,25;off;\n",
        "on\t1.5\t-2\t3\noff\t4\t5\t625E-2\n",
        ",a,b,c,y\n0,1.5,-2,3,1.0\n1,4,5,6.25,0.0\n",
        "# logged\nTime,a,b,c,note,y\n100,1.5,-2,3,fine,1\n110,4,5,6.25,,0\n",
        "time,a,b,c,label\ns,g,g,g,-\n100,1.5,-2,3,1\n110,4,5,6.25,0\n",
        "label,x,y,z\n1,1.5,-2,3\n0,4,5,6.25\n",
        "time,x,y,z,activity\n100,1.5,-2,3,1\n110,4,5,6.25,0\n",
        "a,b,c,y,note\n1.5,-2,3,1\n4,5,6.25,0,odd\n",
        "2024-01-02,1.5,-2,3,on\n2024-01-03,4,5,6.25,off\n",
        "0,1,2,3\n1.5, -2, 3, 1\n4, 5, 6.25, 0\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    assert_is_the_sample(tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,,3,1\n4,5,6,0", "line 1 .* '' in column 2"),
        (b"a,b,c,y\n1,2,3,1\n#N/A,5,6,0", "line 3 .* '#N/A' in column 1"),
        (b'1,2,3,1\n"4,000",5,6,0', "'4,000' in column 1"),
        (b"1.000;2;3;1\n4,5;5;6;0", "mixes points and commas"),
        (b"1,2,3,1\n4,5,6", "line 2 .* 3 cells"),
        (b"n/a,2,3,1\n4,5,6,0", "line 1 .* 'n/a' in column 1"),
        (b"date,a,b,c,label\nmonday,1,2,3,\n", "no label in column 5"),
        (b"100,1,2,3,on\n110,4,5,6,off", "first or last"),
        pytest.param(b"1," * 600_000, "past tinycc's limit", id="long line"),
        (b"1,2\n4,5", "2 inputs, and the model takes 3"),
        (b"1,2,3,0\n" * 9, "first or last"),
        (b"a,b,c\n", "no row of 3 numbers"),
        ("1,2,3".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, content, message):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(TinyccError, match=message):
        read(tmp_path / "data.csv")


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


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_images_of_16_bits(tmp_path, suffix):
    Image.fromarray(np.full((4, 4), 100 << 8, np.uint16)).save(tmp_path / f"deep.{suffix}")
    assert read(tmp_path, taking("float32[1,2,2]"))[0].ravel().tolist() == [100] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"P5 10000 10000 255 ", "past tinycc's limit"),
        (b"P5 100000 100000 255 ", "exceeds limit"),
        (b"Pf 1 1 -1.0 \0\0\0\0", "32 bits"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "cannot identify"),
    ],
)
def test_images_that_cannot_be_read_rightly_are_refused(tmp_path, content, message):
    (tmp_path / "image.pgm").write_bytes(content)
    with pytest.raises(TinyccError, match=message):
        read(tmp_path, taking("float32[1,2,2]"))


def test_a_class_may_be_a_link_to_a_folder(tmp_path):
    for folder in (tmp_path / "data" / "cat", tmp_path / "elsewhere"):
        folder.mkdir(parents=True)
        Image.new("L", (2, 2)).save(folder / "a.png")
    (tmp_path / "data" / "dog").symlink_to(tmp_path / "elsewhere")
    assert read(tmp_path / "data", taking("float32[1,2,2]"))[1].class_names == ("cat", "dog")


@pytest.mark.parametrize(("shape", "pixel"), [("1,6,5,3", [200, 100, 0]), ("1,3,6,5", [200] * 3), ("1,6,5", [119] * 3)])
def test_folders_of_images(tmp_path, shape, pixel):
    for name in ("dog/b.PNG", "cat/more/a.bmp", "cat/.hidden.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (200, 100, 0)).save(tmp_path / name)
    x, dataset = read(tmp_path, taking(f"float32[{shape}]"))
    assert (dataset.class_names, dataset.labels.tolist()) == (("cat", "dog"), [0, 1])
    np.testing.assert_allclose(x.ravel()[:3], pixel, atol=1)
    (tmp_path / "dog/b.PNG").write_bytes(b"not a picture")
    with pytest.raises(TinyccError, match=r"b\.PNG"):
        read(tmp_path, taking(f"float32[{shape}]"))


def test_folders_of_sounds(tmp_path):
    clip, spec = (np.sin(np.arange(4000)) * 9000).astype(np.int16), PRESETS["kws-8khz"]
    for label in ("10", "2"):
        (tmp_path / label).mkdir()
        soundfile.write(tmp_path / label / "word.wav", clip, 8000)
    x, dataset = read(tmp_path, taking("float32[1,4100]"))
    assert dataset.labels.tolist() == [10, 2]
    np.testing.assert_array_equal(x[0, 0], np.pad(clip / 32768, (0, 100)))
    for data in (tmp_path, clip[None]):
        features, _ = read(data, taking("float32[1,13,50,1]"), audio=spec)
        np.testing.assert_array_equal(features[0].squeeze(), spec.features(clip))
    with pytest.raises(TinyccError, match="--audio"):
        read(tmp_path, taking("float32[1,13,50,1]"))
