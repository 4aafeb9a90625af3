"""A model as a C array, as `xxd -i`, Arduino's examples and TFLM's scripts write it."""

import re
from functools import lru_cache
from pathlib import Path

from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError

COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
INITIALIZER = re.compile(rb"\{([^{}]*+)\}")
ELEMENT = re.compile(rb"[^,\s][^,]*")
NUMBER = re.compile(rb"(?:\([\w ]+\) *)?(-?)(0x[0-9a-f]{1,8}|0[0-7]{0,3}|[1-9][0-9]{0,2})[ul]*", re.IGNORECASE)
"""Perhaps with a cast and a suffix."""
IDENTIFIER = b"TFL3"
"""Bytes 4 to 7 of a .tflite file."""


def model_in_source(path: Path) -> bytes:
    """The bytes of the one array that is a TFLite model."""
    text = COMMENT.sub(b" ", path.read_bytes())
    arrays = [match[1] for match in INITIALIZER.finditer(text) if _is_model(match[1])]
    require(arrays, f"{path} holds no whole C array of a TFLite model; give the source file that has its bytes")
    require(len(arrays) == 1, f"{path} holds {len(arrays)} models; copy the array that you want into a file of its own")
    try:
        return bytes(_byte(element[0]) for element in ELEMENT.finditer(arrays[0]))
    except ValueError as error:
        raise ModelError(f"the array in {path} holds {error}, which is not a byte; give the .tflite file") from None


def _is_model(elements: bytes) -> bool:
    try:
        return bytes(map(_byte, elements.split(b",", 8)[4:8])) == IDENTIFIER
    except ValueError:
        return False


@lru_cache(maxsize=1024)
def _byte(element: bytes) -> int:
    if match := NUMBER.fullmatch(element.strip()):
        sign, digits = match.groups()
        number = int(sign + digits, 16 if b"x" in digits.lower() else 8 if digits.startswith(b"0") else 10)
        if -128 <= number <= 255:
            return number & 0xFF
    raise ValueError(repr(element.strip()[:40].decode(errors="replace")))
