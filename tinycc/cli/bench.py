"""Prints a benchmark."""

from typing import TYPE_CHECKING

from typer import echo

from tinycc.cli.tables import print_table, shortened
from tinycc.report.text import time_text

if TYPE_CHECKING:
    from tinycc.validation.bench import Benchmark, LayerCost

HEADINGS = [
    "#",
    "layer",
    "operator",
    "result",
    "MACs",
    "instructions",
    "cycles",
    "flash %",
    "each",
    "x limit",
    "kernel",
]
EXPLANATIONS = {
    "flash %": "the share of the layer's cycles spent waiting for flash",
    "each": "the cost of one multiply-accumulate (MAC), or of one element in a layer that has none",
    "x limit": "the cost over that of its MACs alone at the chip's peak rate, or of one store for each element",
}


def print_benchmark(result: "Benchmark", modelled_waits: int | None) -> None:
    """`modelled_waits` is the cost model's figure for the memory, which stands in where the emulator has none."""
    rows = [dict(zip(HEADINGS, _row(layer), strict=True)) for layer in result.layers]
    shown = [heading for heading in HEADINGS if any(row[heading] is not None for row in rows)]
    print_table(shown, ([row[heading] for heading in shown] for row in rows))
    for heading in shown:
        if heading in EXPLANATIONS:
            echo(f"{heading}: {EXPLANATIONS[heading]}")

    echo(f"\n{sum(layer.macs for layer in result.layers):,} MACs, {_work(result.instructions, result.cycles)}")
    if clock_hz := result.target.clock_hz:
        echo(f"An estimated {time_text(result.cost, result.memory_cycles, clock_hz, result.flash_mode)}")
        if result.memory_cycles is None and modelled_waits:
            time = time_text(result.cost + modelled_waits, modelled_waits, clock_hz)
            echo(f"With the cost model's cache misses added, {time}")
    if default := result.sdk_default:
        time = time_text(default.cycles, default.memory_cycles, default.clock_hz, default.flash_mode)
        echo(f"With {default.name}, {time}")
    if features := result.features:
        echo(f"The audio features of one clip add {_work(features.instructions, features.cycles)}")
    echo(result.method)


def _row(layer: "LayerCost") -> list[object]:
    share = (
        round(100 * layer.memory_cycles / layer.cycles) if layer.cycles and layer.memory_cycles is not None else None
    )
    return [
        *(layer.index, shortened(layer.name), layer.operator, "x".join(map(str, layer.shape)), layer.macs),
        *(layer.instructions, layer.cycles, share, layer.cost / (layer.macs or layer.elements)),
        *(layer.cost / layer.limit, layer.kernel),
    ]


def _work(instructions: int, cycles: int | None) -> str:
    return f"{instructions:,} instructions" + (f", {cycles:,} modelled cycles" if cycles else "")
