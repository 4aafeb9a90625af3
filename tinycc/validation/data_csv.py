"""Tables with a sample in each row, as programs and spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

LABEL_HEADINGS = ("y", "label", "labels", "class", "target")
INDEX_HEADINGS = ("id", "index", "time", "timestamp", "date")
SEPARATORS = "\t;|,"
FIRST_ROWS = 32


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_csv(path: Path, size: int) -> Iterator[tuple[Array, Array | None]]:
    """`size` numbers from each row, and its labels: the column headed as such, or else those that are left over."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, FIRST_ROWS))
            separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in lines))
            rows = _rows(chain(lines, file), separator)
            yield from _Table(path, size, separator == ";").samples(rows)
    except UnicodeDecodeError:
        raise TinyccError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise TinyccError(f"{path} is not a CSV table: {error}") from None


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    """Those that hold something, less their empty cells at the end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("# "):
            yield _Row(reader.line_num, cells)


class _Table:
    def __init__(self, path: Path, size: int, decimal_commas: bool) -> None:
        self.path, self.size, self.decimal_commas = path, size, decimal_commas
        self.decimal_marks: set[str] = set()

    def samples(self, rows: Iterator[_Row]) -> Iterator[tuple[Array, Array | None]]:
        top = list(islice(rows, FIRST_ROWS))
        start = next((index for index, row in enumerate(top) if self._is_data(row, top[-1])), len(top))
        if start == len(top):
            raise TinyccError(
                f"{self.path} has no row of {self.size} numbers, which the model takes; check its columns"
            )
        width = len(top[start].cells)
        headings = top[start - 1].cells if start and len(top[start - 1].cells) == width else None
        inputs, labels = self._columns(headings, top[start:])
        for row in chain(top[start:], rows):
            if len(row.cells) != width:
                raise self._error(row, f"has {len(row.cells)} cells, where the first sample has {width}; fill it in")
            if empty := [column for column in labels if not row.cells[column]]:
                raise self._error(row, f"has no label in column {empty[0] + 1}; fill it in")
            given = np.array([self._plain(row.cells[column]) for column in labels]) if labels else None
            yield self._numbers(row, inputs), given

    def _plain(self, cell: str) -> str:
        """A number as Python writes it. Where semicolons part the cells, its decimal mark may be a comma."""
        plain = cell.replace("\N{MINUS SIGN}", "-").replace(",", "." if self.decimal_commas else ",")
        return plain if _is_number(plain) else cell

    def _is_data(self, row: _Row, last: _Row) -> bool:
        """As against a title or the headings, which pandas writes as 0, 1, 2 and so on if it has no others."""
        numbers = [cell for cell in map(self._plain, row.cells) if _is_number(cell)]
        counts_up = len(numbers) > 3 and numbers == list(map(str, range(len(numbers))))
        return not counts_up and 2 * len(numbers) >= max(min(self.size, len(last.cells)), len(row.cells) - 1, 1)

    def _columns(self, headings: list[str] | None, rows: list[_Row]) -> tuple[list[int], list[int]]:
        """Those of the inputs, and those of the labels. One with no heading is an index, or a margin."""
        cells = rows[0].cells
        used = [
            x
            for x in range(len(cells))
            if (headings[x] if headings else any(row.cells[x:][:1] != [""] for row in rows))
        ]
        labels = [x for x in used if headings and headings[x].lower() in LABEL_HEADINGS][-1:] * (len(used) > self.size)
        if headings and len(used) > self.size + len(labels):
            used = [x for x in used if headings[x].lower() not in INDEX_HEADINGS]
        if not labels and len(used) > self.size:
            labels = used[self.size :] if _is_number(self._plain(cells[used[0]])) else used[:1]
            if len(rows) > 8 and not headings and all(row.cells[-1] == "0" != cells[0] for row in rows):
                raise self._error(rows[0], "may hold its label first or last; add headings, with `label` among them")
        inputs = [column for column in used if column not in labels]
        if len(inputs) > self.size:
            inputs = [column for column in inputs if _is_number(self._plain(cells[column]))]
        if len(inputs) != self.size:
            raise self._error(rows[0], f"has {len(inputs)} inputs, and the model takes {self.size}; check the columns")
        return inputs, labels

    def _numbers(self, row: _Row, columns: list[int]) -> Array:
        cells = [row.cells[column] for column in columns]
        text = " ".join(cells)
        self.decimal_marks.update(mark for mark in ".," if self.decimal_commas and mark in text)
        if len(self.decimal_marks) > 1:
            raise self._error(row, "mixes points and commas in numbers; save them with no thousands separator")
        numbers = np.array(
            [_number(self._plain(cell) if "," in cell or not cell.isascii() else cell) for cell in cells]
        )
        if not (finite := np.isfinite(numbers)).all():
            column = columns[finite.argmin()]
            raise self._error(row, f"has {row.cells[column]!r} in column {column + 1}; write a plain number there")
        return numbers

    def _error(self, row: _Row, problem: str) -> TinyccError:
        return TinyccError(f"line {row.line} of {self.path} {problem}")


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _is_number(cell: str) -> bool:
    return bool(np.isfinite(_number(cell)))
