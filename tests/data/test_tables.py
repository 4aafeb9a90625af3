import pytest

from tests.data.reading import X, assert_is_the_sample, read
from tinycc.data.tables import Layout
from tinycc.errors import TinyccError


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffLabel,"a, in g",b,c\r\n1,1.5,-2,3\r\n\r\n0,4,5,"6.25"\r\n,,,\r\n',
        "sep=;\nWalk 3;;;\na;b;c;class;\n1,5;\N{MINUS SIGN}2;3;on;\n4;5;6,25;off;\n",
        "1.5\t-2\t3\ton\n4\t5\t625E-2\toff\n",
        ",a,b,c,y\n0,1.5,-2,3,1.0\n1,4,5,6.25,0.0\n",
        "# logged\nTime,a,b,c,note,y\n100,1.5,-2,3,fine,1\n110,4,5,6.25,,0\n",
        "time,a,b,c,label\ns,g,g,g,-\n100,1.5,-2,3,1\n110,4,5,6.25,0\n",
        "label,x,y,z\n1,1.5,-2,3\n0,4,5,6.25\n",
        "time,x,y,z,activity\n100,1.5,-2,3,on\n110,4,5,6.25,off\n",
        "a,b,c,y,note\n1.5,-2,3,1\n4,5,6.25,0,odd\n",
        "2024-01-02,1.5,-2,3,on\n2024-01-03,4,5,6.25,off\n",
        "0,1,2,label\n1.5, -2, 3, 1\n4, 5, 6.25, 0\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    assert_is_the_sample(tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,,3\n4,5,6", "line 1 .* '' in column 2"),
        (b"a,b,c,y\n1,2,3,1\n#N/A,5,6,0", "line 3 .* '#N/A' in column 1"),
        (b'1,2,3\n"4,000",5,6', "'4,000' in column 1"),
        (b"1.000;2;3\n4,5;5;6", "mixes points and commas"),
        (b"1,2,3\n4,5", "line 2 .* 2 cells"),
        (b"n/a,2,3\n4,5,6", "line 1 .* 'n/a' in column 1"),
        (b"date,a,b,c,label\nmonday,1,2,3,\n", "no label in column 5"),
        (b"100,1,2,3,on\n110,4,5,6,off", "4 inputs.*--data-columns"),
        pytest.param(b"1," * 600_000, "past tinycc's limit", id="long line"),
        (b"1,2\n4,5", "2 inputs, and the model takes 3"),
        (b"1,2,3,0\n" * 9, "4 inputs.*--data-columns"),
        (b"seq,ax,ay,az\n1,2,3,4", "inputs seq, ax, ay, az"),
        (b"t,rh,p,kind\n21,2,3,1\n20,2,3,0", "inputs t, rh, p, kind"),
        (b"time,ax,ay\n1,2,3", "2 inputs.*left out time"),
        (b"a,b,y\n1,2,3", "2 inputs.*label y"),
        (b"a,b,c,class,target\n1,2,3,0,1", "class, target may be the label"),
        (b"a,b,c,label\n1,2,3,on\n1,2,3,On", "line 3 .* 'On', and an earlier one 'on'"),
        (b"id,a,b,c\n1,2,3,4\nTotal,2,3,4", "line 3 .* 'Total', not a sample"),
        (b'a,b,c\n1,2,"1,013.5"', "'1,013.5' in column 3"),
        (b"a,b,c\n", "no row of numbers"),
        ("1,2,3".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, content, message):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(TinyccError, match=message):
        read(tmp_path / "data.csv")


@pytest.mark.parametrize("heading", ["timestamp_ms", "Time (s)", "t", "t [ms]", "Unnamed: 0", "millis", "ID"])
def test_a_time_or_an_index_is_left_out_and_the_columns_are_printed(tmp_path, caplog, heading):
    (tmp_path / "data.csv").write_text(f"{heading},ax,ay,az\n100,1.5,-2,3\n110,4,5,6.25")
    x, dataset = read(tmp_path / "data.csv")
    assert (x[:, 0].tolist(), dataset.labels) == (X.tolist(), None)
    assert f"inputs ax, ay, az; no label; left out {heading}" in caplog.text


@pytest.mark.parametrize(
    ("text", "columns", "label"),
    [
        ("1.5,-2,3,1\n4,5,6.25,0", None, 4),
        ("on\t7\t1.5\t-2\t3\noff\t8\t4\t5\t6.25", "3-5", "1"),
        ("seq,C,b,a,kind\n1,3,-2,1.5,1\n2,6.25,5,4,0", "a, b, c", "Kind"),
        ('t,"b, in g",c,label\n1.5,-2,3,1\n4,5,6.25,0', ["t", "b, in g", 3], None),
        ("0,1,2,3\n1.5, -2, 3, 1\n4, 5, 6.25, 0\n", None, "3"),
    ],
)
def test_columns_can_be_named(tmp_path, text, columns, label):
    (tmp_path / "data.csv").write_text(text)
    assert_is_the_sample(tmp_path / "data.csv", layout=Layout(columns, label))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (Layout("a,b,d"), "names 'd', and .* has a, b, c, e, e"),
        (Layout("1-999999999"), "names '1-999999999'"),
        (Layout("a,b,e"), "2 columns headed 'e'"),
        (Layout("1-3", "c"), "in both"),
        (Layout("1-3", hop=2), "--data-hop does nothing"),
    ],
)
def test_wrong_names_are_refused(tmp_path, layout, message):
    (tmp_path / "data.csv").write_text("a,b,c,e,e\n1,2,3,4,5")
    with pytest.raises(TinyccError, match=message):
        read(tmp_path / "data.csv", layout=layout)
