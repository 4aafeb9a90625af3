"""Prints results as they come, as Markdown, and keeps them in results.md beside a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

KB, MB = 1024, 1_000_000
"""KB as tinycc counts it. MB in the stricter of its two senses."""

Row = Mapping[str, Any]


class Report:
    def __init__(self, title: str, folder: Path) -> None:
        self.tables: dict[str, Sequence[Row]] = {}
        self.goals: list[Row] = []
        self._folder, self._text = folder, ""
        self._figure = Figure(figsize=(6, 3.8), dpi=90, layout="constrained")
        self.note(f"# {title}")

    def note(self, text: str) -> None:
        print(text, end="\n\n", flush=True)
        self._text += f"{text}\n\n"

    def table(self, title: str, rows: Sequence[Row]) -> None:
        """Each row maps the headings to its cells."""
        self.tables[title] = rows
        columns = [_column(heading, [row[heading] for row in rows]) for heading in rows[0]]
        self.note("\n".join([f"## {title}\n", *(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))]))

    def goal(self, what: str, measured: float, most: float, published: str) -> None:
        met = "yes" if measured <= most else "NO"
        self.goals.append({"Figure": what, "Measured": measured, "At most": most, "Met": met, "Published": published})

    def axes(self, **labels: object) -> Axes:
        return self._figure.add_subplot(**labels)

    def finish(self) -> None:
        self.table("Goals", self.goals)
        self._figure.savefig(self._folder / "picture.png")
        (self._folder / "results.md").write_text(self._text, encoding="utf-8")
        print(f"The generated C, these tables and a picture are in {self._folder}")


def _column(heading: str, values: Sequence[object]) -> list[str]:
    """The heading, the rule and the cells, all of one width. Numbers go to the right."""
    cells = [f"{x:,.2f}" if isinstance(x, float) else f"{x:,}" if isinstance(x, int) else str(x) for x in values]
    width = max(3, *map(len, [heading, *cells]))
    if all(isinstance(value, str) for value in values):
        return [text.ljust(width) for text in (heading, "-" * width, *cells)]
    return [text.rjust(width) for text in (heading, "-" * (width - 1) + ":", *cells)]
