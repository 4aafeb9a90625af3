"""Runs ../shared/referee/scoreboard, and rewrites the tables of README.md and docs/performance.md, and the chart.

Each run's result is kept in build/scoreboard, and is measured again only once its file is deleted.
"""

import csv
import json
import re
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

import tinycc

ROOT = Path(__file__).resolve().parents[1]
SHARED, PAGE, RESULTS = ROOT.parent / "shared", ROOT / "docs" / "performance.md", ROOT / "build" / "scoreboard"
PEERS = {
    "cortex-m7": "TFLM with CMSIS-NN",
    "cortex-m55": "CMSIS-NN with Helium",
    "cortex-m0plus": "CMSIS-NN",
    "esp32": "ESP-NN",
    "esp32s3": "ESP-NN's vector kernels",
    "esp32c3": "ESP-NN",
}
TWO_CORES, LEAST_RAM, WEIGHTS_IN_RAM = ("--cores", "2"), ("--optimize", "ram"), ("--weights-in-ram", "64K")
HOPS = {"mlperf_sww_int8": 1, "tflm_micro_speech_int8": 80, "mlperf_kws_int8": 2, "mltk_kws_alexa_int8": 8}
COLUMNS = {"cortex-m7": "m7", "esp32": "esp32", "esp32s3": "esp32s3"}
"""The prefixes of the peers' figures."""


@cache
def scores(target: str, only: str, *flags: str) -> dict[str, dict]:
    saved = RESULTS / f"{'_'.join([target, only, *flags])}.json"
    if not saved.exists():
        command = [SHARED / "referee/scoreboard", target, "--only", only, "--json", "--", *flags]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(result.stdout + result.stderr)
        RESULTS.mkdir(parents=True, exist_ok=True)
        saved.write_text(result.stdout)
    return {row["model"]: row for row in json.loads(saved.read_text())}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns are text, and the others numbers."""
    rule = ["---"] * words + ["--:"] * (len(headings) - words)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def mean(results: dict[str, dict], key: str = "speed") -> float:
    return geometric_mean(row[key] for row in results.values())


def headline_table() -> str:
    def row(target: str, *flags: str) -> list[str]:
        core = scores(target, "core", *flags)
        return [
            f"`{' '.join([target, *flags])}`",
            PEERS[target],
            *(f"{mean(core, x):.1f}x" for x in ("speed", "flash", "ram")),
        ]

    rows = [
        row(target, *flags)
        for target in PEERS
        for flags in ([(), TWO_CORES] if target in ("esp32", "esp32s3") else [()])
    ]
    return table(["Target", "Against", "Faster", "Less flash", "Less RAM"], rows, words=2)


def by_model(targets: Sequence[str], groups: Sequence[str], *columns: tuple[str, str, str]) -> str:
    """Each column is a heading's end, a figure of the scoreboard and its ratio to the peer's."""
    rows = []
    for group in groups:
        results = [scores(target, group) for target in targets]
        for name in results[0]:
            cells = (
                f"{x[name][size]:,} ({x[name][ratio]:.1f}x)" if name in x else ""
                for x in results
                for _, size, ratio in columns
            )
            rows.append([name, *cells])
        if group != "extra":
            rows.append(
                [f"**{group} set**", *(f"**{mean(x, ratio):.2f}x**" for x in results for _, _, ratio in columns)]
            )
    return table(["Model", *(f"`{target}`{end}" for target in targets for end, _, _ in columns)], rows)


def memory_table() -> str:
    """The same builds, with more or slower memory in the count."""
    peers = {
        Path(x["model"]).stem: x for x in csv.DictReader((SHARED / "baselines/peers.csv").read_text().splitlines())
    }

    def row(title: str, target: str, cost: str, *flags: str) -> list[str]:
        results = (scores(target, group, *flags).items() for group in ("core", "wide"))
        ratios = ([int(peers[name][f"{COLUMNS[target]}_{cost}"]) / x[cost] for name, x in each] for each in results)
        return [title, *(f"{geometric_mean(each):.2f}x" for each in ratios)]

    rows = [
        row("`cortex-m7` with an STM32H7's caches", "cortex-m7", "cycles_h7"),
        row("`esp32` with DIO flash at 40 MHz", "esp32", "cycles_dio40"),
        row("`esp32 --weights-in-ram 64K` with that flash", "esp32", "cycles_dio40", *WEIGHTS_IN_RAM),
        row("`esp32 --cores 2`", "esp32", "cycles", *TWO_CORES),
        row("`esp32 --cores 2` with DIO flash at 40 MHz", "esp32", "cycles_dio40", *TWO_CORES),
        row("`esp32s3 --cores 2`", "esp32s3", "cycles", *TWO_CORES),
    ]
    return table(["Build", "Core set", "Wide set"], rows)


def ram_table() -> str:
    rows = []
    for target in ("cortex-m7", "esp32"):
        small, usual = ({**scores(target, "core", *x), **scores(target, "wide", *x)} for x in (LEAST_RAM, ()))
        slower = [row["cost"] / usual[name]["cost"] for name, row in small.items()]
        ratios = mean(small, "ram"), geometric_mean(slower), max(slower)
        rows.append([f"`{target}`", *(f"{x:.2f}x" for x in ratios)])
    return table(["Target", "Less RAM than the peer", "Time over the default's", "At worst"], rows)


def hop_table() -> str:
    rows = []
    for name, hop in HOPS.items():
        whole, sliding = (tinycc.compile(SHARED / f"models/{name}.tflite", "cortex-m7", hop=x) for x in (None, hop))
        run, step = whole.bench().cost, sliding.bench().cost
        rows.append(
            [name, str(hop), f"{step:,}", f"{run / step:.1f}x", f"{whole.ram_bytes:,}", f"{sliding.ram_bytes:,}"]
        )
    return table(["Model", "Hop", "Cycles a hop", "Fewer than a run", "RAM without", "RAM with"], rows)


def draw_chart() -> None:
    figure, axes = plt.subplots(2, 3, figsize=(12, 8), sharey=True, layout="constrained")
    for axis, (target, peer) in zip(axes.flat, PEERS.items(), strict=True):
        speeds = {name: row["speed"] for group in ("core", "wide") for name, row in scores(target, group).items()}
        edge = 2.2 * mean(scores(target, "core"))
        bars = axis.barh(list(speeds), [min(x, edge) for x in speeds.values()], color="#4a7fc9")
        axis.bar_label(bars, [f"{x:.1f}x{' (cut)' if x > edge else ''}" for x in speeds.values()], padding=3)
        axis.axvline(1, color="#1c2430", linewidth=1)
        axis.set(title=f"{target}, against\n{peer}", xlabel="times faster, modelled", xlim=(0, 1.6 * edge))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0, 0].invert_yaxis()
    figure.savefig(PAGE.with_suffix(".png"), dpi=80, metadata={"Software": None})


def main() -> None:
    speed, sizes = ("", "cost", "speed"), [(" RAM", "ram_bytes", "ram"), (" flash", "flash_bytes", "flash")]
    tables = {
        "headline": headline_table(),
        "arm": by_model(list(PEERS)[:3], ["core", "wide"], speed),
        "espressif": by_model(list(PEERS)[3:], ["core", "wide"], speed),
        "extra": by_model(["cortex-m7"], ["extra"], speed, *sizes),
        "sizes": by_model(["cortex-m7", "esp32"], ["core", "wide"], *sizes),
        "memory": memory_table(),
        "ram": ram_table(),
        "hop": hop_table(),
    }
    for page in (ROOT / "README.md", PAGE):
        text = page.read_text(encoding="utf-8")
        for name, content in tables.items():
            text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\n\2", text)
        page.write_text(text, encoding="utf-8")
    draw_chart()


if __name__ == "__main__":
    main()
