import json
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import tinycc
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense
from tinycc.compiler.types import DType, TensorType

SHAPES = Path(__file__).parents[1] / "examples" / "shapes" / "shapes.tflite"


def test_each_point_is_reproduced_by_its_options_and_beaten_by_none():
    front = tinycc.explore(SHAPES, "esp32")
    assert len(front.points) >= 3 and any(point.options.get("cores") == 2 for point in front.points)
    assert not any(a.covers(b) for a, b in permutations(front.points, 2))
    for point in front.points[:: len(front.points) - 1]:
        report = tinycc.inspect(SHAPES, "esp32", **point.options)
        assert [report[key] for key in ("ram_bytes", "flash_bytes", "estimated_cost")] == [
            point.ram_bytes,
            point.flash_bytes,
            point.cost,
        ]


def test_with_data_compression_trades_accuracy_for_flash():
    rng, builder = np.random.default_rng(0), Builder()
    weights, x = rng.normal(size=(8, 512)).astype(np.float32), rng.normal(size=(200, 512)).astype(np.float32)
    features = builder.input("x", TensorType((1, 512), DType.FLOAT32))
    graph = builder.finish(builder.apply(Dense(), features, *map(Value.constant, (weights, np.zeros(8, np.float32)))))
    points = tinycc.explore(graph, "cortex-m4", data=(x, (x @ weights.T).argmax(1))).points
    exact, smallest = min(points, key=lambda x: x.loss), min(points, key=lambda x: x.flash_bytes)
    assert (exact.accuracy, exact.loss) == (1, 0)
    assert (
        smallest.flash_bytes < min(exact.flash_bytes, weights.nbytes / 3)
        and smallest.loss > 0
        and "--quantize" in smallest.command_line
    )


def test_the_command_keeps_given_options_and_draws_a_chart(command, tmp_path):
    front = json.loads(command("explore", SHAPES, "-t", "cortex-m7", "--optimize", "ram", "--json", "-o", "front.svg"))
    assert all("optimize" not in point["options"] for point in front["points"])
    circles = ElementTree.parse(tmp_path / "front.svg").findall(".//{*}circle")
    assert len(circles) == 2 * len(front["points"])
    assert "options to add" in command("explore", SHAPES) and (tmp_path / "shapes_front.svg").exists()
    assert ".svg" in command("explore", SHAPES, "-o", "front.png", fails=True)
