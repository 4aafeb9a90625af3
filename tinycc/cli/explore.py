"""`tinycc explore`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from tinycc.arguments import output_file
from tinycc.cli.model_options import AsJson, takes_options
from tinycc.cli.progress import ProgressDisplay
from tinycc.cli.tables import print_table
from tinycc.options import Options


@takes_options
def explore_command(
    options: Options,
    output: Annotated[Path | None, Option("--output", "-o", help="The chart. By default, NAME_front.svg.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the trade-offs between RAM, flash, time and accuracy."""
    from tinycc.exploration import explore

    if output:
        output_file(output, [".svg"], [])
    with ProgressDisplay() as progress:
        front = explore(replace(options, progress=progress))
    chart = output or Path(f"{front.name}_front.svg")
    if output or not as_json:
        front.write_chart(chart)
    if as_json:
        return echo(json.dumps(front.as_dict(), indent=1))
    columns: dict[str, Sequence[object]] = {
        "#": list(range(1, len(front.points) + 1)),
        "RAM": [x.ram_bytes for x in front.points],
        "flash": [x.flash_bytes for x in front.points],
        f"est. {front.cost_unit}": [x.cost for x in front.points],
        "ms": [x.milliseconds for x in front.points],
        "accuracy %": [x.accuracy and 100 * x.accuracy for x in front.points],
        "loss %": [x.loss for x in front.points],
        "options to add": [x.command_line or "none" for x in front.points],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cell is not None for cell in cells)}
    print_table(list(shown), zip(*shown.values(), strict=True))
    return echo(f"No row is beaten in every way by another. Times are from the cost model. Wrote {chart}")
