"""Checks the types of what users pass from Python, where no command-line parser has done so."""

import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tinycc.errors import TinyccError


def as_builtins(value: object) -> Any:
    """NumPy's numbers and arrays, and any mapping or collection, as the types that msgspec checks."""

    def convert(other: Any) -> Any:
        if isinstance(other, str):
            return str(other)
        if hasattr(other, "__array__"):
            return other.__array__().tolist()
        return dict(other) if isinstance(other, Mapping) else list(other)

    return msgspec.to_builtins(value, enc_hook=convert, builtin_types=(bytes, bytearray))


@dataclass(frozen=True)
class Expected:
    """A type that msgspec checks a value against, after `prepare`, and its description for errors."""

    description: str
    type: Any
    prepare: Callable[[Any], object] = as_builtins

    def accepts(self, value: object) -> bool:
        try:
            if self.type is not Any:
                msgspec.convert(self.prepare(value), self.type)
        except (msgspec.ValidationError, TypeError, ValueError, RecursionError):
            return False
        return True

    def check(self, name: str, value: object) -> None:
        if not self.accepts(value):
            raise TinyccError(f"{name} takes {self.description}, not {reprlib.repr(value)}")


def _as_system_path(value: Any) -> str:
    """A letter for each byte that the operating system is given."""
    return os.fsencode(Path(value)).decode("latin-1")


def _array_kinds(values: Any) -> list[str]:
    import numpy as np

    return [np.asarray(value).dtype.kind for value in {**values}.values()]


ANYTHING = Expected("anything", Any)
"""For an option whose own reader checks it."""
FLAG = Expected("True or False", bool | Literal[0, 1])
TEXT = Expected("a string", str)
TEXTS = Expected("a list of strings", list[str])
NAMES = Expected("headings or numbers of columns", str | int | list[str | int])
NUMBER = Expected("a number", float)
WHOLE_NUMBER = Expected("a whole number", int)
COUNT = Expected("a whole number of 1 or more", Annotated[int, Meta(ge=1)])
SEED = Expected("a whole number of 0 or more", Annotated[int, Meta(ge=0)])
PATH = Expected("a path", Annotated[str, Meta(pattern=r"\A[^\0]*\Z")], _as_system_path)
NAME_OR_PATH = Expected("a name or a path", PATH.type, PATH.prepare)
LINES = Expected(
    "a path or a list of strings",
    str | list[str],
    lambda x: os.fspath(x) if isinstance(x, os.PathLike) else as_builtins(x),
)
SHAPES = Expected("a dictionary of shapes by input name or position, such as {0: (1, 96, 96, 3)}", dict[Any, list[int]])
VALUES = Expected(
    "a dictionary of numbers by input name or position, such as {'rate': 16000}",
    list[Literal["b", "i", "u", "f"]],
    _array_kinds,
)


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
