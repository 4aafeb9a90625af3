"""report.html, as Chromium reads it."""

import os
import re
import subprocess

import numpy as np
import pytest

import tinycc
from tests import strategies
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType

HOSTILE = '*/ <script>document.title = "run"</script> ${x}" <img src=x>'


def chain(layers):
    random, builder = np.random.default_rng(0), Builder()
    builder.layer_name = HOSTILE
    x = builder.input(HOSTILE, TensorType((1, 6, 4, 4), DType.FLOAT32))
    for index in range(layers):
        geometry = {"size": (1, 1), "strides": (1, 1)}
        x = strategies.add_conv(builder, random, x, channels=4 if index % 2 else 24, **geometry)
    return builder.finish(x)


@pytest.mark.parametrize("layers", [3, 600])
def test_the_page_shows_every_layer_and_names_stay_text(tmp_path, layers):
    net = tinycc.compile(chain(layers), "cortex-m7", optimize="ram")
    net.write(tmp_path / "net", report=True)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "net" / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    elements = re.findall(r"<(\w+)", re.sub(r'="[^"]*"', "", dom))
    assert elements.count("circle") == layers and elements.count("path") == layers - 1
    assert not {"script", "img", "link"} & set(elements)
    assert "&lt;script&gt;" in dom and f"{net.ram_bytes:,} B" in dom


def test_a_loop_is_opened_in_the_page_and_by_inspect(command, tmp_path):
    random, builder = np.random.default_rng(0), Builder()
    builder.layer_name = "each image"
    x = builder.input("x", TensorType((3, 6, 4, 4), DType.FLOAT32))
    net = tinycc.compile(
        builder.finish(strategies.add_conv(builder, random, x, channels=5, size=(1, 1), strides=(1, 1)))
    )
    (layer,) = net.report["layers"]
    assert layer["loop"]["steps"] == 3 and 3 * layer["loop"]["layers"][0]["macs"] == layer["macs"]
    assert net.report["ram_bytes"] - 32 < layer["ram_bytes"] <= net.report["ram_bytes"]
    html = (net.write(tmp_path / "net", report=True) / "report.html").read_text()
    assert "One of the loop's 3 steps" in html and "dense float32" in html and ">scratch</q>" in html
    net.save_ir(tmp_path / "net.tir")
    assert re.search(rf"^0\.0 .* {layer['macs']:,} ", command("inspect", "net.tir"), re.MULTILINE)
