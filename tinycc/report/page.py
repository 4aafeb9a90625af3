"""One self-contained HTML page about a compiled model."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import jinja2

from tinycc.report.facts import nested
from tinycc.report.text import estimated_time, milliseconds

ROW_HEIGHT = 24
WIDEST_ARC = 70


def render(template: str, **context: Any) -> str:
    """A file of templates/, with all text escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tinycc.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,.0f}".format
    environment.filters["milliseconds"] = milliseconds
    return environment.get_template(f"{template}.jinja").render(context)


def page(facts: Mapping[str, Any]) -> str:
    layers = facts["layers"]
    return render(
        "report.html",
        **{"evaluation": None, **facts},
        time=facts["clock_hz"] and estimated_time(facts),
        default_time=facts["sdk_default"] and estimated_time(facts["sdk_default"]),
        row_height=ROW_HEIGHT,
        edges=[(source, x["index"], _bulge(x["index"] - source)) for x in layers for source in x["reads"]],
        fused=[members for _, group in groupby(layers, lambda x: x["group"]) if len(members := list(group)) > 1],
        encodings=_encodings(layers),
        loops=[layer for _, _, layer in nested(layers) if layer["loop"]],
    )


def _bulge(distance: int) -> int:
    return min(10 * (distance - 1) + 14 * (distance > 1), WIDEST_ARC)


def _encodings(layers: list[Mapping[str, Any]]) -> list[tuple[str, int, int]]:
    """Each weight format with its layers and its bytes, largest first."""
    counts, sizes = Counter[str](), Counter[str]()
    for _, _, layer in nested(layers):
        if format := layer["weight_format"]:
            counts[format] += 1
            sizes[format] += layer["weight_bytes"]
    return [(format, counts[format], size) for format, size in sizes.most_common()]
