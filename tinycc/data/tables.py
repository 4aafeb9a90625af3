"""Tables with a sample or a time step in each row, as programs and spreadsheets save them."""

import csv
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from tinycc.compiler.types import Array
from tinycc.data.array_files import check_size
from tinycc.data.columns import LABEL_HEADING, TIME_HEADING, Column, Names, Roles, assign_roles
from tinycc.data.windows import Step, Windows
from tinycc.errors import TinyccError

SEPARATORS = "\t;|,"
SUMMARIES = ("total", "totals", "sum", "mean", "average")
FIRST_ROWS = 32
"""These decide the separator, and what each column holds."""
LONGEST_LINE, LONGEST_NUMBER = 1 << 20, 64
"""In characters. A line may have the first, and the second for each number that the model takes."""
THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
"""Such a number is refused by name, and must not pass for a word."""

Samples = Iterator[tuple[Array, Array | None]]


@dataclass(frozen=True)
class Layout:
    """What the user says of the tables and recordings."""

    columns: Names | None = None
    label: Names | None = None
    hop: int | None = None


class _Row(NamedTuple):
    """Its empty cells at the end are left out."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_csv(path: Path, layout: Layout, windows: Windows) -> Samples:
    """The numbers and the labels of each sample, which is a row or a window of rows."""
    size = windows.port.type.size
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = _lines(file, LONGEST_LINE + LONGEST_NUMBER * size)
            top = list(islice(lines, FIRST_ROWS))
            separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in top))
            table = _Table(path, _rows(chain(top, lines), separator), decimal_commas=separator == ";")
            roles = assign_roles(path, table.columns(), windows.widths, layout.columns, layout.label)
            logging.getLogger("tinycc").warning(f"{path}: {roles}")
            steps = table.steps(roles)
            if len(roles.inputs) < size:
                steps = windows.cut(path, steps, len(roles.inputs), len(roles.labels))
            elif layout.hop:
                raise TinyccError(f"each row of {path} is a whole sample, so --data-hop does nothing; leave it out")
            yield from ((step.numbers, np.array(step.labels) if step.labels else None) for step in steps)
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
    def __init__(self, path: Path, rows: Iterator[_Row], decimal_commas: bool) -> None:
        self.path, self.decimal_commas = path, decimal_commas
        self.decimal_marks: set[str] = set()
        self.spellings: dict[str, str] = {}
        top = list(islice(rows, FIRST_ROWS))
        numeric = max(map(self._numeric_columns, reversed(top)), key=len, default=set())
        start = next((index for index, row in enumerate(top) if self._is_data(row, numeric, top[-1])), None)
        if start is None:
            raise TinyccError(f"{path} has no row of numbers; check its separator and its decimal mark")
        self.top, self.rest = top[start:], rows
        self.headings = _headings(top[:start], len(top[start].cells))

    @property
    def width(self) -> int:
        return len(self.headings or self.top[0].cells)

    def columns(self) -> list[Column]:
        """Less the margins, which hold nothing."""
        columns = []
        for index in range(self.width):
            heading = self.headings[index] if self.headings else None
            numbers = [self._number(row.cell(index)) for row in self.top]
            if heading or any(row.cell(index) for row in self.top):
                is_rising = all(earlier < later for earlier, later in pairwise(numbers))
                has_thousands = any(THOUSANDS.fullmatch(row.cell(index)) for row in self.top)
                columns.append(Column(index, heading, has_thousands or any(map(math.isfinite, numbers)), is_rising))
        return columns

    def steps(self, roles: Roles) -> Iterator[Step]:
        inputs = [column.index for column in roles.inputs]
        clocks = [column.index for column in roles.left_out if column.is_time]
        starts_with_time_or_index = any(column.index == 0 and not column.is_data for column in roles.left_out)
        for row in chain(self.top, self.rest):
            if len(row.cells) > self.width or (len(row.cells) < self.width and not self.headings):
                raise self._error(row, f"has {len(row.cells)} cells, not {self.width}; mend or remove it")
            if starts_with_time_or_index and row.cell(0).lower().rstrip(":") in SUMMARIES:
                raise self._error(row, f"is a row of {row.cell(0)!r}, not a sample; remove it")
            labels = tuple(self._label(row, column.index) for column in roles.labels)
            yield Step(self._numbers(row, inputs), labels, tuple(self._time(row.cell(clock)) for clock in clocks))

    def _numeric_columns(self, row: _Row) -> set[int]:
        return {index for index, cell in enumerate(row.cells) if self._is_number(cell)}

    def _is_data(self, row: _Row, numeric_columns: set[int], last: _Row) -> bool:
        """As against a title or the headings, which pandas writes as 0, 1, 2 and so on if it has no others."""
        numbers = list(filter(self._is_number, row.cells))
        if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))):
            has_fractions = any(self._is_number(cell) and not cell.lstrip("-").isdigit() for cell in last.cells)
            if has_fractions or len(numbers) > 3:
                return False
        return 2 * len(self._numeric_columns(row) & numeric_columns) >= max(len(numeric_columns), 1)

    def _label(self, row: _Row, column: int) -> str:
        if not (cell := unicodedata.normalize("NFC", row.cell(column))):
            raise self._error(row, f"has no label in column {column + 1}; fill it in, or give --data-label none")
        if self._is_number(cell):
            return repr(self._number(cell)).removesuffix(".0")
        # To merge the two would be a guess: their spelling decides the order of the classes.
        earlier = self.spellings.setdefault(unicodedata.normalize("NFKC", cell).casefold().rstrip("."), cell)
        if cell != earlier:
            raise self._error(row, f"has the label {cell!r}, and an earlier one {earlier!r}; spell them one way")
        return cell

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

    def _time(self, cell: str) -> float:
        """From a number, or a date or a time of day in ISO 8601. NaN from anything else."""
        if self._is_number(cell):
            # Among decimal commas, a point parts thousands.
            return math.nan if "." in cell and "," in self.decimal_marks else self._number(cell)
        try:
            moment = datetime.fromisoformat(f"2000-01-01 {cell}" if cell[2:3] == ":" else cell)
        except ValueError:
            return math.nan
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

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


def _headings(preamble: list[_Row], width: int) -> list[str]:
    """Empty if the table has none. Titles may come before them, and units after."""

    def known(cells: list[str]) -> int:
        lowered = map(str.lower, cells)
        return sum(
            bool(cell == "y" or LABEL_HEADING.fullmatch(cell) or TIME_HEADING.fullmatch(cell)) for cell in lowered
        )

    return max((row.cells for row in reversed(preamble) if len(row.cells) >= width), key=known, default=[])
