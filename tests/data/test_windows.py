import numpy as np
import pytest

import tinycc
from tests.data.reading import read
from tests.passes.checks import graph_of
from tinycc.data.tables import Layout

STEPS = np.arange(60.0).reshape(20, 3) + 0.5
LABELS = ["sit"] * 9 + ["walk"] * 11


def model(shape, outputs=2):
    return graph_of(f"""input %x: float32{list(shape)}
        %flat: float32[1,12] = reshape(%x, shape=(1, 12))
        const %w: float32[{outputs},12] = {([0] * 12 + [1] * 12)[: 12 * outputs]}
        const %b: float32[{outputs}] = {[320, 0][:outputs]}
        %y: float32[1,{outputs}] = dense(%flat, %w, %b)
        output %y""")


def log(tmp_path, labels=LABELS, times=range(20)):
    rows = [",".join(map(str, [time, *step, label])) for time, step, label in zip(times, STEPS, labels, strict=True)]
    (tmp_path / "log.csv").write_text("\n".join(["time,ax,ay,az,label", *rows]))
    return tmp_path / "log.csv"


def windows(*starts):
    return np.stack([STEPS[start : start + 4] for start in starts])


@pytest.mark.parametrize("shape", [(1, 4, 3), (1, 4, 3, 1), (1, 3, 4), (1, 3, 1, 4)], ids=str)
def test_windows_keep_to_one_class_with_channels_last_or_first(tmp_path, shape):
    x, dataset = read(log(tmp_path), model(shape))
    expected = windows(0, 4, 9, 13)
    np.testing.assert_array_equal(x.squeeze(), expected if shape[1] == 4 else expected.transpose(0, 2, 1))
    assert dataset.labels.ravel().tolist() == [0, 0, 1, 1]


def test_a_flat_input_takes_windows_only_with_a_hop(tmp_path):
    with pytest.raises(tinycc.TinyccError, match="3 inputs, and the model takes 12"):
        read(log(tmp_path), model((1, 12)))
    x, _ = read(log(tmp_path), model((1, 12)), layout=Layout(hop=3))
    np.testing.assert_array_equal(x[:, 0], windows(0, 3, 9, 12, 15).reshape(-1, 12))


def test_a_wanted_output_is_the_last_rows_and_a_new_recording_starts_anew(tmp_path):
    x, dataset = read(log(tmp_path, range(20), [*range(10), *range(10)]), model((1, 4, 3), outputs=1))
    np.testing.assert_array_equal(x[:, 0], windows(0, 4, 10, 14))
    assert dataset.labels.ravel().tolist() == [3, 7, 13, 17]


@pytest.mark.parametrize("form", ["2024-03-14 10:00:{:02}", "2024-03-14T10:00:00.{:03}Z", "10:00:{:02}.5"])
def test_a_new_recording_is_seen_in_dates_and_times_of_day(tmp_path, caplog, form):
    x, _ = read(log(tmp_path, ["sit"] * 20, [form.format(step % 10) for step in range(20)]), model((1, 4, 3)))
    np.testing.assert_array_equal(x[:, 0], windows(0, 4, 10, 14))
    assert "cannot be read" not in caplog.text


@pytest.mark.parametrize("form", ["{} ms", "1.{:03}"])
def test_times_that_cannot_be_read_are_named_and_part_no_window(tmp_path, caplog, form):
    path = log(tmp_path, ["sit"] * 20, [998, 999, *["?"] * 18])
    text = path.read_text().replace(",", ";").replace(".", ",").replace("?", form)
    path.write_text(text.format(*range(18)))
    x, _ = read(path, model((1, 4, 3)))
    np.testing.assert_array_equal(x[:, 0], windows(0, 4, 8, 12, 16))
    assert "the time cannot be read in 18 rows" in caplog.text


def test_a_note_after_the_label_is_not_taken_for_it(tmp_path):
    path = log(tmp_path, [f"{label},checked" for label in LABELS])
    path.write_text(path.read_text().replace("label", "activity,status"))
    with pytest.raises(tinycc.TinyccError, match="any of activity, status may be the label"):
        read(path, model((1, 4, 3)))
    _, dataset = read(path, model((1, 4, 3)), layout=Layout(label="activity"))
    assert dataset.labels.ravel().tolist() == [0, 0, 1, 1]


def test_classes_too_short_for_a_window_are_named(tmp_path, caplog):
    read(log(tmp_path, [*LABELS[:18], "fall", "fall"]), model((1, 4, 3)))
    assert "no 4 rows on end of fall" in caplog.text
    with pytest.raises(tinycc.TinyccError, match="takes 4 time steps"):
        read(log(tmp_path, ["sit", "walk"] * 10), model((1, 4, 3)))


def test_a_log_is_evaluated(tmp_path):
    evaluation = tinycc.evaluate(model((1, 3, 4)), log(tmp_path), data_hop=1, data_columns="2-4")
    assert (evaluation.drift.samples, evaluation.compiled.accuracy) == (14, 1)
    with pytest.raises(tinycc.TinyccError, match="--data-hop does nothing"):
        tinycc.evaluate(model((1, 4, 3)), windows(0), data_hop=1)
