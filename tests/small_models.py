"""Small models with named layers, and a way to run tools on what they compile to."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tinycc.codegen.emit.build_files import write_script
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, Reduce, Window
from tinycc.compiler.text import to_text
from tinycc.compiler.types import DType, Quantization, TensorType

LAYERS = ("stem", "depthwise", "pointwise", "mean", "scores")
AWKWARD = '*/ <script> ${x}"'
TINYCC = shutil.which("tinycc", path=Path(sys.executable).parent)
FIND_TINYCC = f"-DTINYCC_EXECUTABLE={TINYCC}"
CMAKE_START = "cmake_minimum_required(VERSION 3.16)\nproject(firmware C)\ninclude(tinycc.cmake)\n"


def classifier(dtype=DType.INT8, names=LAYERS):
    """Nothing in it clamps or saturates much, so a changed weight shows."""
    random, builder = np.random.default_rng(1), Builder()

    def steps(scale):
        return None if dtype.is_float else Quantization.per_tensor(scale)

    def weighted(name, op, x, shape, scale):
        stored, step = random.integers(-100, 100, shape), 1 / (58 * math.sqrt(math.prod(shape[1:])))
        weights = Value.constant((stored * (step if dtype.is_float else 1)).astype(dtype.numpy), quant=steps(step))
        bias = Value.constant(np.zeros(shape[0], np.float32 if dtype.is_float else np.int32))
        return builder.apply(op, x, weights, bias, quant=steps(scale), name=name)

    x = builder.input(f"{names[0]} input", TensorType((1, 12, 8, 3), dtype, steps(0.01)))
    x = weighted(names[0], Conv(window=Window((3, 3))), x, (8, 3, 3, 3), 0.02)
    x = weighted(names[1], Conv(window=Window((3, 3))), x, (8, 3, 3, 1), 0.02)
    x = weighted(names[2], Conv(window=Window((1, 1))), x, (8, 1, 1, 8), 0.02)
    x = builder.apply(Reduce("mean", (1, 2)), x, quant=steps(0.003), name=names[3])
    return builder.finish(weighted(names[4], Dense(), x, (4, 8), 0.003))


def running_sum():
    builder, type = Builder(), TensorType((1, 4), DType.FLOAT32)
    x, total = builder.input("x", type), builder.state("total", type, np.ones((1, 4), np.float32))
    total.update = builder.apply(Elementwise("add"), x, total.value, name="sum")
    return builder.finish(total.update)


def with_changed_weight(graph, layer):
    """One weight of that layer, changed in place."""
    weights = next(node for node in graph.nodes if node.name == layer).inputs[1]
    weights.data = weights.data.copy()
    weights.data.flat[5] += (-1 if weights.data.flat[5] > 0 else 1) * (0.1 if weights.type.dtype.is_float else 40)
    return graph


def save(graph, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(to_text(graph), encoding="utf-8")
    return path


def cmake_project(folder, body):
    write_script("cmake", folder)
    (folder / "CMakeLists.txt").write_text(CMAKE_START + body, encoding="utf-8")
    return folder


def run(folder, *command, status=0):
    """What the command printed, on both streams."""
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == status, result.stdout
    return result.stdout
