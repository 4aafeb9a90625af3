"""Which columns of a table are inputs and which are labels. What the headings or the user do not settle is refused."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinycc.errors import TinyccError

Names = str | int | Sequence[str | int]
"""Headings, numbers from 1, or ranges such as 2-7. As text, they have commas between them."""

LABEL_HEADING = re.compile(r"labels?|class|target")
TIME_HEADING = re.compile(
    r"(elapsed|unix|utc)?[ _]?(time|time[ _]?stamp|date|date[ _]?time|millis|micros|seconds)"
    r"[ _]*[(\[]?([mnuµμ]?s|sec|seconds|millis|utc|elapsed)?[)\]]?"
)
SHORT_TIME_HEADING = re.compile(r"ts?[ _]*[(\[]?([mnuµμ]?s)?[)\]]?")
"""Also a temperature's, so the column must rise as well."""
INDEX_HEADING = re.compile(r"id|index|idx|#|unnamed: \d+")
SHOWN_COLUMNS = 16


@dataclass(frozen=True)
class Column:
    """What a table's first rows show of it."""

    index: int
    heading: str | None
    """None if the table has no headings."""
    has_numbers: bool
    is_rising: bool

    def __str__(self) -> str:
        return self.heading or f"column {self.index + 1}"

    def is_headed(self, pattern: re.Pattern[str]) -> bool:
        return self.heading is not None and bool(pattern.fullmatch(self.heading.lower()))

    @property
    def is_time(self) -> bool:
        return self.is_headed(TIME_HEADING) or (self.is_headed(SHORT_TIME_HEADING) and self.is_rising)

    @property
    def is_data(self) -> bool:
        """As against a time or an index, which pandas saves under a blank heading."""
        return not (self.heading == "" or self.is_time or self.is_headed(INDEX_HEADING))


@dataclass(frozen=True)
class Roles:
    inputs: list[Column]
    labels: list[Column]
    left_out: list[Column]

    def __str__(self) -> str:
        labels = f"label {listed(self.labels)}" if self.labels else "no label"
        return f"inputs {listed(self.inputs)}; {labels}" + (
            f"; left out {listed(self.left_out)}" if self.left_out else ""
        )


def assign_roles(
    path: Path, columns: list[Column], widths: Collection[int], inputs: Names | None, labels: Names | None
) -> Roles:
    """`widths` are the numbers of input columns that the model can take. `inputs` and `labels` are the user's."""
    named = [] if inputs is None else _find("--data-columns", inputs, columns, path)
    others = _without(columns, named)
    if labels is None:
        as_labels = _headed_as_label(path, others, widths) or _last_if_words(path, others, columns[-1])
    elif str(labels).lower() == "none":
        as_labels = []
    else:
        as_labels = _find("--data-label", labels, columns, path)
    if both := set(named).intersection(as_labels):
        raise TinyccError(f"{both.pop()} of {path} is in both --data-columns and --data-label; leave it out of one")
    others = _without(others, as_labels)
    as_inputs = named or [column for column in others if column.is_data and column.has_numbers]
    roles = Roles(as_inputs, as_labels, _without(others, as_inputs))
    if len(as_inputs) not in widths:
        raise TinyccError(
            f"{path} has {len(as_inputs)} inputs, and the model takes {' or '.join(map(str, widths))} from a row "
            f"({roles}); name the right ones with --data-columns and --data-label, by heading or by number"
        )
    return roles


def listed(columns: Sequence[Column]) -> str:
    names = list(map(str, columns))
    if len(names) > SHOWN_COLUMNS:
        names = [*names[:4], f"{len(names) - 6:,} more", *names[-2:]]
    return ", ".join(names) or "none"


def _without(columns: list[Column], others: list[Column]) -> list[Column]:
    excluded = set(others)
    return [column for column in columns if column not in excluded]


def _headed_as_label(path: Path, columns: list[Column], widths: Collection[int]) -> list[Column]:
    """Beside an `x`, a `y` is a sensor's axis, unless it is last and the model has no input left for it."""
    headed = _only_label(path, [column for column in columns if column.is_headed(LABEL_HEADING)])
    data = [column for column in columns if column.is_data and column.has_numbers]
    by_heading = {str(column).lower(): column for column in columns}
    if headed or not (y := by_heading.get("y")):
        return headed
    is_spare = data[-1:] == [y] and len(data) not in widths
    return [y] if "x" not in by_heading or is_spare else []


def _last_if_words(path: Path, columns: list[Column], last: Column) -> list[Column]:
    """Words just before it may as well be the label, with a note after."""
    words = [column for column in columns if column.is_data and not column.has_numbers]
    if last not in words:
        return []
    return _only_label(path, [column for column in words if column.index >= last.index - 1])


def _only_label(path: Path, candidates: list[Column]) -> list[Column]:
    if len(candidates) > 1:
        raise TinyccError(f"any of {listed(candidates)} may be the label in {path}; name it with --data-label")
    return candidates


def _find(option: str, names: Names, columns: list[Column], path: Path) -> list[Column]:
    by_number = {column.index + 1: column for column in columns}
    by_heading: dict[str, list[Column]] = {}
    for column in columns:
        if column.heading:
            by_heading.setdefault(column.heading.lower(), []).append(column)

    def find(name: str) -> list[Column]:
        if len(headed := by_heading.get(name.lower(), [])) > 1:
            raise TinyccError(f"{path} has {len(headed)} columns headed {name!r}; give {option} their numbers")
        if headed:
            return headed
        if span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", name):
            numbers = range(int(span[1]), int(span[2] or span[1]) + 1)
            if numbers and all(number in by_number for number in numbers):
                return [by_number[number] for number in numbers]
        raise TinyccError(
            f"{option} names {name!r}, and {path} has {listed(columns)}; give headings, or numbers from 1"
        )

    entries = str(names).split(",") if isinstance(names, str) or not isinstance(names, Collection) else names
    return [column for name in entries for column in find(str(name).strip())]
