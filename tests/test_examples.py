"""The quick form of each application, on its synthetic data."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tinycc
from tests.small_models import running_sum

EXAMPLES = Path(__file__).parents[1] / "examples"

LOCATING = """
#include "board.h"
#include "multilateration.h"

int main(void) {
    point_t anchors[ANCHORS];
    float distances[ANCHORS];
    board_read(anchors, sizeof anchors);
    while (board_read(distances, sizeof distances)) {
        point_t position = multilaterate(anchors, distances);
        board_write(&position, sizeof position);
    }
    return 0;
}
"""


def command(name):
    pytest.importorskip("tensorflow")
    pytest.importorskip("matplotlib")
    return import_module(f"examples.{name}.__main__").main


def quick_tables(name, folder, *arguments):
    report = command(name)(["--quick", "--output", str(folder), *arguments])
    assert "SYNTHETIC" in (folder / "results.md").read_text()
    assert (folder / "picture.png").read_bytes().startswith(b"\x89PNG")
    assert list(folder.rglob("*_weights.c"))
    return report.tables


def test_positioning_follows_a_walk_with_five_networks_in_one_arena(tmp_path):
    tables = quick_tables("positioning", tmp_path)
    assert [goal["Met"] for goal in tables["Goals"]] == ["yes"] * 3
    pruned, small = tables["Firmware"]
    assert pruned["Error on walks m"] < 2.5  # Always answering the room's centre is 6 m off.
    assert small["Flash B"] < pruned["Flash B"]
    assert pruned["RAM B"] < 2048


def test_multilateration_finds_the_place_even_if_one_distance_is_wrong(tmp_path):
    (tmp_path / "main.c").write_text(LOCATING)
    flags = ["-O2", f"-I{EXAMPLES / 'positioning'}"]
    program = tinycc.build(tmp_path / "main.c", tinycc.compile(running_sum()), flags=flags)
    anchors = np.array([[0, 0], [20, 0], [0, 16], [20, 16], [10, 8]], np.float32)
    places = np.random.default_rng(0).uniform(0, 16, (50, 2)).astype(np.float32)

    def errors(excess):
        distances = np.linalg.norm(places[:, None] - anchors, axis=-1) + np.array(excess, np.float32)
        found = np.frombuffer(program.run(anchors.tobytes() + distances.tobytes()).output, np.float32)
        return np.linalg.norm(found.reshape(-1, 2) - places, axis=1)

    assert errors(0).max() < 0.2
    assert np.median(errors([0, 5, 0, 0, 0])) < 1


def test_person_detection_keeps_its_accuracy_and_fits_a_mobilenet(tmp_path):
    tables = quick_tables("person", tmp_path)
    assert [row["F1 %"] > 90 for row in tables["Accuracy"]] == [True] * 3
    assert (tmp_path / "results.md").read_text().count("its held-out loss went") == 2
    (mobilenet,) = tables["Firmware"]
    assert mobilenet["MACs"] > 7_000_000 and mobilenet["Flash B"] > 210_000  # No channel was dead and dropped.
    assert mobilenet["RAM B"] <= 128 * 1024 and 1 < mobilenet["Modelled ms"] < 50


def test_keyword_spotting_hears_a_recording(tmp_path):
    time = np.arange(8000) / 8000 - 0.5
    whistle = 0.2 * np.sin(2 * np.pi * np.cumsum(750 * np.exp(-time)) / 8000) * np.exp(-((time / 0.2) ** 2))
    soundfile.write(tmp_path / "whistle.wav", whistle + np.random.default_rng(0).normal(0, 0.006, 8000), 8000)

    tables = quick_tables("keywords", tmp_path, "--wav", str(tmp_path / "whistle.wav"))

    assert "the firmware hears: falling" in (tmp_path / "results.md").read_text()
    dense, pruned = tables["From samples to a word"]
    assert pruned["Accuracy %"] > 90 and pruned["Flash B"] < dense["Flash B"] / 2
    before, after = tables["One speaker"]
    assert after["Other speakers %"] > 90 and after["Flash B"] < 1.02 * before["Flash B"]
    in_float, in_int8 = tables["All networks"]
    assert in_int8["Flash B"] < in_float["Flash B"] / 2 and in_int8["Estimated mJ"] < in_float["Estimated mJ"]


def test_obstacles_are_classified_without_holding_a_frame(tmp_path):
    tables = quick_tables("obstacles", tmp_path)
    small, full_size = tables["Firmware"]
    assert small["Accuracy %"] > 90
    assert full_size["RAM B"] <= 100 * 1024  # One frame is 147 KB.
    flat, upright = tables["Confusion"]
    assert (flat["Called flat"] + upright["Called upright"]) / 2 == pytest.approx(small["Accuracy %"])


def test_a_folder_without_the_data_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        command("keywords")(["--data", str(tmp_path), "--output", str(tmp_path)])
    assert "needs speech_commands_8khz.npz" in capsys.readouterr().err
