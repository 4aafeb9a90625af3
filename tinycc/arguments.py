"""Checks the types of what users pass from Python, where no command-line parser has done so."""

import os
import reprlib
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from tinycc.errors import TinyccError


@dataclass(frozen=True)
class Expected:
    description: str
    accepts: Callable[[Any], bool]

    def check(self, name: str, value: object) -> None:
        if not self.accepts(value):
            raise TinyccError(f"{name} takes {self.description}, not {reprlib.repr(value)}")


def _is_path(value: Any) -> bool:
    try:
        return isinstance(os.fspath(value), str) and b"\0" not in os.fsencode(value)
    except (TypeError, UnicodeEncodeError):
        return False


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_list(value: object, accepts: Callable[[Any], bool]) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes) and all(map(accepts, value))


def _is_shapes(value: object) -> bool:
    return isinstance(value, Mapping) and all(_is_list(shape, _is_whole) for shape in value.values())


def _is_values(value: object) -> bool:
    import numpy as np

    try:
        return isinstance(value, Mapping) and all(np.asarray(x).dtype.kind in "biuf" for x in value.values())
    except ValueError:  # Its rows differ in length.
        return False


ANYTHING = Expected("anything", lambda value: True)
"""For an option whose own reader checks it."""
FLAG = Expected("True or False", lambda value: isinstance(value, Hashable) and value in (True, False))
TEXT = Expected("a string", lambda value: isinstance(value, str))
TEXTS = Expected("a list of strings", lambda value: _is_list(value, TEXT.accepts))
NUMBER = Expected("a number", lambda value: isinstance(value, Real) and not isinstance(value, bool))
WHOLE_NUMBER = Expected("a whole number", _is_whole)
COUNT = Expected("a whole number of 1 or more", lambda value: _is_whole(value) and value >= 1)
SEED = Expected("a whole number of 0 or more", lambda value: _is_whole(value) and value >= 0)
PATH = Expected("a path", _is_path)
NAME_OR_PATH = Expected("a name or a path", _is_path)
SHAPES = Expected("a dictionary of shapes by input name or position, such as {0: (1, 96, 96, 3)}", _is_shapes)
VALUES = Expected("a dictionary of numbers by input name or position, such as {'rate': 16000}", _is_values)


def as_path(name: str, value: Any) -> Path:
    PATH.check(name, value)
    return Path(value)


def output_file(value: Any, suffixes: Collection[str], sources: Collection[str | os.PathLike[str]]) -> Path:
    """A file to write, which must have one of the suffixes and be none of the files that it is made from."""
    path = as_path("the output", value)
    if path.suffix.lower() not in suffixes:
        raise TinyccError(f"a file's kind is known by its name, so end {path} in {' or '.join(suffixes)}")
    if any(_is_same_file(path, source) for source in sources):
        raise TinyccError(f"{path} is also an input, and would be overwritten; choose another name for the output")
    return path


def _is_same_file(path: Path, other: str | os.PathLike[str]) -> bool:
    try:
        return path.samefile(other)
    except OSError:  # One of them is not there.
        return False
