"""Damaged C arrays of TFLite models: their bytes, their words, and the model that they spell."""

import re

import tinycc
from tests.frontends.tflite.test_c_array import SOURCES, SPELLINGS
from tests.mutation.damage import damaged_bytes
from tests.mutation.tflite_files import originals
from tinycc.frontends.importing import C_SUFFIXES

ODD_WORDS = (
    *(
        "",
        "{",
        "}",
        "{}",
        ",",
        ";",
        "/*",
        "*/",
        "//",
        "\\\n",
        '"',
        "'{'",
        "(",
        "-",
        "\n#if 0\n",
        "\n#endif\n",
        "é",
        "\0",
    ),
    *("0x", "0x100", "08", "-129", "1e3", "9" * 5000, "1 2", "[3] = 1", "(char)", "NAME"),
)
ENCODINGS = ("utf-8-sig", "utf-16", "latin-1")


def attempt(folder, target, random):
    content = random.choice(originals())
    damage = random.choice(["model", "bytes", "word", "word", "line", "encoding"])
    text = _source(damaged_bytes(content, random) if damage == "model" else content, random)
    if damage in ("word", "line"):
        text = _change_piece(re.findall(r"\w+|\W" if damage == "word" else r".*\n?", text), random)
    written = text.encode(random.choice(ENCODINGS) if damage == "encoding" else "utf-8")
    path = folder / f"model{random.choice(sorted(C_SUFFIXES))}"
    path.write_bytes(damaged_bytes(written, random) if damage == "bytes" else written)
    return tinycc.compile(path, target)


def _source(content, random):
    """Twelve bytes to a line, as xxd has them."""
    spell = random.choice(list(SPELLINGS.values()))
    lines = [", ".join(map(spell, content[at : at + 12])) for at in range(0, len(content), 12)]
    template = random.choice(list(SOURCES.values()))
    before, _, after = template.rpartition("BYTES")
    return before.replace("BYTES", ", ".join(lines)) + random.choice([",\n  ", ",\r\n  "]).join(lines) + after


def _change_piece(pieces, random):
    """The ends, where the declaration is, get more than their share."""
    at = int(len(pieces) * random.random() ** 3) * random.choice([1, -1])
    pieces[at] = random.choice([random.choice(pieces), *random.sample(ODD_WORDS, 3)]) + random.choice(["", pieces[at]])
    return "".join(pieces)
