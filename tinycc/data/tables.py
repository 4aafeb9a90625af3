"""Tables with a sample in each row, as programs and spreadsheets save them."""

import csv
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from tinycc.compiler.types import Array
from tinycc.data.array_files import check_size
from tinycc.errors import TinyccError

LABEL_HEADINGS = ("label", "labels", "class", "target")
INDEX_HEADINGS = ("id", "index", "time", "timestamp", "date")
SEPARATORS = "\t;|,"
FIRST_ROWS = 32
"""These decide the separator, and what each column holds."""
CONVINCING_ROWS = 8
LONGEST_LINE, LONGEST_NUMBER = 1 << 20, 64
"""In characters. A line may have the first, and the second for each number that the model takes."""

Samples = Iterator[tuple[Array, Array | None]]


class _Row(NamedTuple):
    """Its empty cells at the end are left out."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_csv(path: Path, size: int) -> Samples:
    """`size` numbers from each row, and its labels: the column headed as such, or else those that are left over."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = _lines(file, LONGEST_LINE + LONGEST_NUMBER * size)
            top = list(islice(lines, FIRST_ROWS))
            separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in top))
            yield from _Table(path, size, decimal_commas=separator == ";").samples(_rows(chain(top, lines), separator))
    except UnicodeDecodeError:
        raise TinyccError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise TinyccError(f"{path} is not a CSV table: {error}") from None


def _lines(file: TextIO, longest: int) -> Iterator[str]:
    while line := file.readline(longest + 1):
        check_size(f"the length so far of a line of {file.name}", len(line), longest)
        yield line


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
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

    def samples(self, rows: Iterator[_Row]) -> Samples:
        top = list(islice(rows, FIRST_ROWS))
        start = next((index for index, row in enumerate(top) if self._is_data(row, top[-1])), None)
        if start is None:
            raise TinyccError(
                f"{self.path} has no row of {self.size} numbers, which the model takes; check its columns"
            )
        headings = _headings(top[:start], len(top[start].cells))
        width = len(headings or top[start].cells)
        inputs, labels = self._columns(headings, top[start:], width)
        for row in chain(top[start:], rows):
            if len(row.cells) > width or (len(row.cells) < width and not headings):
                raise self._error(row, f"has {len(row.cells)} cells, where the table has {width}; mend or remove it")
            yield self._numbers(row, inputs), self._labels(row, labels)

    def _is_data(self, row: _Row, last: _Row) -> bool:
        """As against a title or the headings, which pandas writes as 0, 1, 2 and so on if it has no others."""
        numbers = list(filter(self._is_number, row.cells))
        if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))):
            has_fractions = any(self._is_number(cell) and not cell.lstrip("-").isdigit() for cell in last.cells)
            if has_fractions or len(numbers) > 3:
                return False
        expected = max(min(self.size, len(last.cells)), len(row.cells) - 1, 1)
        return len(numbers) >= expected / 2

    def _columns(self, headings: list[str], rows: list[_Row], width: int) -> tuple[list[int], list[int]]:
        """Those of the inputs, and those of the labels. One with no heading is an index, or a margin."""
        labels = []
        if headings:
            used = [column for column in range(width) if headings[column]]
            if len(used) > self.size:
                labels = _headed_as_label(headings)
            used = [column for column in used if column not in labels]
            if len(used) > self.size:
                used = [column for column in used if headings[column] not in INDEX_HEADINGS]
        else:
            used = [column for column in range(width) if any(row.cell(column) for row in rows)]
        if len(used) > self.size:
            words = [column for column in used if not any(self._is_number(row.cell(column)) for row in rows)]
            used = sorted(set(used) - set(words))
            if not labels and len(used) >= self.size:
                labels = self._left_over(used, words, rows)
                used = used[: self.size]
        if len(used) != self.size:
            raise self._error(rows[0], f"has {len(used)} inputs, and the model takes {self.size}; check the columns")
        return used, labels

    def _left_over(self, numbers: list[int], words: list[int], rows: list[_Row]) -> list[int]:
        """The labels' columns, where no heading names them."""
        spare = numbers[self.size :]
        # Tables of pictures often start with the class, and end with a corner that is always black.
        starts_with_class = all(row.cell(numbers[0]).isdigit() for row in rows) and rows[0].cell(numbers[0]) != "0"
        ends_in_black = len(rows) > CONVINCING_ROWS and all(row.cell(numbers[-1]) == "0" for row in rows)
        if spare and not words and not (starts_with_class and ends_in_black):
            return spare
        if not spare and (len(words) == 1 or words[-1] > numbers[-1]):
            return words[-1:]
        raise self._error(rows[0], "may hold its label first or last; head that column `label`")

    def _labels(self, row: _Row, columns: list[int]) -> Array | None:
        for column in columns:
            if not row.cell(column):
                raise self._error(row, f"has no label in column {column + 1}; fill it in")
        cells = [row.cell(column) for column in columns]
        return np.array([self._plain(cell) if self._is_number(cell) else cell for cell in cells]) if cells else None

    def _numbers(self, row: _Row, columns: list[int]) -> Array:
        cells = [row.cell(column) for column in columns]
        if self.decimal_commas:
            self.decimal_marks |= set(".,").intersection("".join(cells))
            if len(self.decimal_marks) > 1:
                raise self._error(row, "mixes points and commas in numbers; save them with no thousands separator")
        try:
            numbers = np.array(cells, np.float64)
        except ValueError:
            numbers = np.array(list(map(self._number, cells)))
        if not (finite := np.isfinite(numbers)).all():
            column = columns[finite.argmin()]
            raise self._error(row, f"has {row.cell(column)!r} in column {column + 1}; write a plain number there")
        return numbers

    def _plain(self, cell: str) -> str:
        """A number as Python writes it. Where semicolons part the cells, its decimal mark may be a comma."""
        cell = cell.replace("\N{MINUS SIGN}", "-")
        return cell.replace(",", ".") if self.decimal_commas else cell

    def _number(self, cell: str) -> float:
        try:
            return float(self._plain(cell))
        except ValueError:
            return math.nan

    def _is_number(self, cell: str) -> bool:
        return math.isfinite(self._number(cell))

    def _error(self, row: _Row, problem: str) -> TinyccError:
        return TinyccError(f"line {row.line} of {self.path} {problem}")


def _headed_as_label(headings: list[str]) -> list[int]:
    """Its column, or none. `y` is a sensor's axis if there is an `x`, and more columns follow."""
    named = [column for column, heading in enumerate(headings) if heading in LABEL_HEADINGS]
    if not named and "y" in headings and ("x" not in headings or headings[-1] == "y"):
        return [headings.index("y")]
    return named[-1:]


def _headings(preamble: list[_Row], width: int) -> list[str]:
    """In lower case, or none. Titles may come before them, and units after."""
    rows = [[cell.lower() for cell in row.cells] for row in preamble if len(row.cells) >= width]
    known = {"y", *LABEL_HEADINGS, *INDEX_HEADINGS}
    return max(reversed(rows), key=lambda cells: len(known.intersection(cells)), default=[])
