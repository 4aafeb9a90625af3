"""Finds the chip that a maker's part number stands for. parts.toml lists the families."""

from fnmatch import fnmatchcase
from pathlib import Path

from tinycc.toml_file import read_toml

BUILT_IN = Path(__file__).with_name("parts.toml")


def plain(name: str) -> str:
    """Case and punctuation do not matter in a name."""
    return "".join(filter(str.isalnum, name.lower().replace("+", "plus")))


def chip_of_part(name: str) -> str | None:
    """Microchip's numbers may start with the AT of Atmel, which made them."""
    part = plain(name).replace("atsam", "sam")
    families = read_toml(BUILT_IN, "part file").items()
    return next((chip for chip, patterns in families if any(fnmatchcase(part, x) for x in patterns)), None)
