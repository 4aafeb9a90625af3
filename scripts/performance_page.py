"""Runs ../shared/referee/scoreboard and rewrites the tables and the chart of docs/performance.md.

Each run's result is kept in build/scoreboard, and is measured again only once its file is deleted.
"""

import json
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
PAGE, RESULTS = ROOT / "docs" / "performance.md", ROOT / "build" / "scoreboard"
TARGETS = {"cortex-m7": "Cortex-M7, against TFLM with CMSIS-NN", "esp32": "ESP32, against ESP-NN"}
WHOLE_VWW = "mlperf_vww_int8, dead filters kept"


@cache
def scores(target: str, only: str, *flags: str) -> dict[str, dict]:
    saved = RESULTS / f"{'_'.join([target, only, *flags])}.json"
    if not saved.exists():
        command = [ROOT.parent / "shared/referee/scoreboard", target, "--only", only, "--json", "--", *flags]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(result.stdout + result.stderr)
        RESULTS.mkdir(parents=True, exist_ok=True)
        saved.write_text(result.stdout)
    return {row["model"]: row for row in json.loads(saved.read_text())}


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def speed_table(target: str) -> str:
    def line(name: str, row: dict) -> list[str]:
        pairs = [("cost", "speed"), ("ram_bytes", "ram"), ("flash_bytes", "flash")]
        return [name, *(cell for size, ratio in pairs for cell in (f"{row[size]:,}", f"{row[ratio]:.2f}x"))]

    rows = []
    for group in ("core", "wide", "extra"):
        results = scores(target, group)
        rows += [line(name, row) for name, row in results.items()]
        if group != "extra":
            means = [geometric_mean(row[key] for row in results.values()) for key in ("speed", "ram", "flash")]
            rows.append([f"**{group} set, geometric mean**", *(cell for x in means for cell in ("", f"**{x:.2f}x**"))])
    (whole,) = scores(target, "mlperf_vww", "--skip-pass", "remove-dead-channels").values()
    cost = "Cycles" if target == "cortex-m7" else "Instructions"
    return table(["Model", cost, "Faster", "RAM", "Smaller", "Flash", "Smaller"], [*rows, line(WHOLE_VWW, whole)])


def ram_table() -> str:
    cells: dict[str, list[str]] = {}
    means = []
    for target in TARGETS:
        ratios = []
        for group in ("core", "wide", "squeezenet"):
            default = scores(target, group.replace("squeezenet", "extra"))
            for name, row in scores(target, group, "--optimize", "ram").items():
                slower = row["cost"] / default[name]["cost"]
                cells.setdefault(name, []).extend([f"{row['ram_bytes']:,}", f"{row['ram']:.1f}x", f"{slower:.2f}x"])
                ratios += [(row["ram"], slower)] if group != "squeezenet" else []
        means += ["", *(f"**{geometric_mean(column):.2f}x**" for column in zip(*ratios, strict=True))]
    headings = ["Model", "Cortex-M7 RAM", "Smaller", "Time", "ESP32 RAM", "Smaller", "Time"]
    return table(headings, [*([name, *row] for name, row in cells.items()), ["**core and wide sets**", *means]])


def draw_chart() -> None:
    figure, axes = plt.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
    for axis, (target, title) in zip(axes, TARGETS.items(), strict=True):
        results = scores(target, "core") | scores(target, "wide")
        speeds = np.array([row["speed"] for row in results.values()])
        edge = 2.2 * np.median(speeds)
        bars = axis.barh(list(results), np.minimum(speeds, edge), color="#4a7fc9")
        axis.bar_label(bars, [f"{x:.1f}x{' (bar cut)' * int(x > edge)}" for x in speeds], padding=3)
        axis.axvline(1, color="#1c2430", linewidth=1)
        axis.set(title=title, xlabel="times faster, emulated", xlim=(0, 1.5 * edge))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(PAGE.with_suffix(".png"), dpi=90, metadata={"Software": None})


def main() -> None:
    text = PAGE.read_text(encoding="utf-8")
    for name, content in {**{target: speed_table(target) for target in TARGETS}, "ram": ram_table()}.items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\n\2", text)
    PAGE.write_text(text, encoding="utf-8")
    draw_chart()


if __name__ == "__main__":
    main()
