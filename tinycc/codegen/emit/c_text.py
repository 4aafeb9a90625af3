"""Numbers and users' text as C."""

import re
from functools import cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

LONGEST_COMMENT = 80
PER_LINE = {1: 24, 2: 16, 4: 8, 8: 4}
NON_FINITE = {"inf": "(1.0f / 0.0f)", "-inf": "(-1.0f / 0.0f)", "nan": "(0.0f / 0.0f)"}

SYSTEM_HEADERS = {
    *("alloca", "arduino", "assert", "complex", "ctype", "endian", "errno", "features", "fenv", "float", "inttypes"),
    *("limits", "locale", "malloc", "math", "memory", "sdkconfig", "setjmp", "signal", "stdarg", "stdbool", "stddef"),
    *("stdint", "stdio", "stdlib", "string", "strings", "time", "unistd", "wchar"),
}
"""NAME.h would hide these from the whole firmware."""
WINDOWS_DEVICE = re.compile(r"aux|con|nul|prn|(com|lpt)[0-9]", re.IGNORECASE)


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise TinyccError(
            f"{name!r} cannot name C symbols; give a --name of up to 64 letters, digits and _, letter first"
        )
    if name.lower() in SYSTEM_HEADERS:
        raise TinyccError(f"{name}.h would hide a system header; give another --name")
    if WINDOWS_DEVICE.fullmatch(name):
        raise TinyccError(f"Windows cannot have a file named {name}.h; give another --name")
    return name


def identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:48]


def default_name(stem: str) -> str:
    name = identifier(stem)
    is_taken = name in SYSTEM_HEADERS or WINDOWS_DEVICE.fullmatch(name)
    return name if name[:1].isalpha() and not is_taken else f"model_{name}".rstrip("_")


def comment(text: str) -> str:
    """Text with nothing that could end a comment, start one, splice a line or form a trigraph."""
    shown = text if len(text) <= LONGEST_COMMENT else f"...{text[-LONGEST_COMMENT:]}"
    return re.sub(r"[^ -~]|[*\\?]", "_", shown)


def string_literal(text: str) -> str:
    """In UTF-8. An octal escape has three digits, so the character after it cannot join it."""
    safe = re.sub(rb'[^ -~]|["?\\]', lambda byte: b"\\%03o" % ord(byte[0]), text.encode(errors="replace"))
    return f'"{safe.decode()}"'


def float_literal(value: float) -> str:
    text = f"{value:.9g}"
    return NON_FINITE.get(text) or (f"{text}f" if "." in text or "e" in text else f"{text}.0f")


def initializer(array: Array) -> str:
    """The elements between an array's braces."""
    flat = np.ravel(array)
    if flat.itemsize == 1:
        words = _byte_literals(flat.dtype == np.int8)[flat.view(np.uint8)].tolist()
    elif flat.dtype == np.float32:
        words = list(map(float_literal, flat.tolist()))
    else:
        words = list(map(str, (flat.view(np.uint16) if flat.dtype == np.float16 else flat).tolist()))
        if flat.itemsize >= 4:  # The least integer has no literal, and large unsigned ones need their suffix.
            least = np.iinfo(flat.dtype).min
            words = [f"{least + 1} - 1" if x == str(least) else x for x in words] if least else [f"{x}u" for x in words]
    count = PER_LINE[flat.itemsize]
    return ",\n".join(["    " + ",".join(words[start : start + count]) for start in range(0, len(words), count)])


@cache
def _byte_literals(signed: bool) -> Array:
    return np.array([str(byte - 256 * (signed and byte > 127)) for byte in range(256)], object)
