"""Reads the small TOML files that describe a board or audio features."""

import reprlib
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tinycc.errors import TinyccError

LARGEST_FILE = 64 << 10

Record = TypeVar("Record")


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """`kind` is what errors call it, such as "board file"."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(LARGEST_FILE + 1)) > LARGEST_FILE:
                raise ValueError(f"it is larger than {LARGEST_FILE >> 10} KB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise TinyccError(f"cannot read the {kind} {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise TinyccError(f"the {kind} {path} is not UTF-8 text; save it as that") from None
    except (ValueError, RecursionError) as error:
        raise TinyccError(f"cannot use the {kind} {path}, which must be TOML: {error}") from None


def as_record(table: Mapping[str, Any], record: type[Record]) -> Record:
    """A dataclass from a table of its fields, checked against their annotations. Raises `ValueError`."""
    keys = [field.name for field in fields(record)]  # type: ignore[arg-type]
    if unknown := [key for key in table if key not in keys]:
        raise ValueError(f"it has the key {unknown[0]!r}, and the keys are {', '.join(keys)}")
    try:
        return msgspec.convert(table, record)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "").replace(" | null", "").partition(" - at $.")
        if not key:
            raise ValueError(problem.replace("Object missing required field", "it lacks")) from None
        if "regex" in problem:
            problem = "expected one line of text"
        raise ValueError(f"{key} cannot be {reprlib.repr(table.get(key))} ({problem.lower()})") from None
