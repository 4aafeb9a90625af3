"""Reads the small TOML files that describe a board or audio features."""

import tomllib
from pathlib import Path
from typing import Any

from tinycc.errors import TinyccError

LARGEST_FILE = 64 << 10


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
