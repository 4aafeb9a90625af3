"""A chart of a model's trade-offs: its time against its RAM, its flash and, if that was measured, its loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tinycc.report.page import render

MOST_TICKS = 7
MARGIN = 0.06
"""Of an axis, at each end."""


class Axis(NamedTuple):
    """Places are from 0 to 1."""

    title: str
    places: list[float]
    ticks: list[tuple[float, str]]


def front_chart(front: Mapping[str, Any]) -> str:
    """As SVG."""
    points = front["points"]
    if points[0]["milliseconds"] is None:
        time = _axis(f"Estimated {front['cost_unit']}", [x["cost"] for x in points])
    else:
        time = _axis("Estimated milliseconds", [x["milliseconds"] for x in points])
    across = [_axis(f"{title}, KB", [x[key] / 1024 for x in points]) for title, key in _SIZES.items()]
    if points[0]["loss"] is not None:
        across.append(_axis("Loss, %", [x["loss"] for x in points]))
    return render("front.svg", **front, time=time, panels=across)


_SIZES = {"RAM": "ram_bytes", "Flash": "flash_bytes"}


def _axis(title: str, values: Sequence[float]) -> Axis:
    """It starts at zero, so that distances on it compare as the sizes do."""
    low, high = min(0, *values), max(values) or 1
    span = (high - low) * (1 + MARGIN) or 1
    unit = 10 ** math.floor(math.log10(span / MOST_TICKS))
    step = next(unit * n for n in (1, 2, 5, 10) if span / (unit * n) <= MOST_TICKS)
    ticks = [n * step for n in range(math.ceil(low / step), math.floor((low + span) / step) + 1)]
    return Axis(title, [(x - low) / span for x in values], [((x - low) / span, f"{x:,.6g}") for x in ticks])
