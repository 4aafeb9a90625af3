"""Damaged saved IR: its bytes, and its words."""

import re
from functools import cache

import numpy as np

import tinycc
from tests.fuzz.networks import network
from tests.mutation.damage import damaged_bytes
from tinycc.compiler.text import to_text

ORIGINALS = 200
NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
ODD_NUMBERS = ("0", "1", "-1", "2", "3", "7", "100", "30000", "2147483647", "9" * 30, "1e-38", "3e38", "inf", "nan")


@cache
def _original(seed):
    return to_text(network(np.random.default_rng(seed)))


def attempt(folder, target, random):
    text = _original(random.randrange(ORIGINALS))
    edit = random.choice([None, _change_line, _change_word, *[_change_number] * 4])
    content = edit(text, random).encode() if edit else damaged_bytes(text.encode(), random)
    (folder / "model.tir").write_bytes(content)
    return tinycc.compile(folder / "model.tir", target)


def _change_line(text, random):
    lines = text.splitlines(keepends=True)
    lines[random.randrange(len(lines))] = random.choice(["", random.choice(lines)])
    return "".join(lines)


def _change_word(text, random):
    words = re.findall(r'"[^"]*"|%?\w+|\W', text)
    words[random.randrange(len(words))] = random.choice(["", *words])
    return "".join(words)


def _change_number(text, random):
    """Any one number, or else a length wherever it stands, so that shapes still agree."""
    numbers = [match for match in re.finditer(rf'"[^"]*"|%?[a-z]\w*|({NUMBER})', text) if match[1]]
    chosen, odd = random.choice(numbers), random.choice(ODD_NUMBERS)
    if random.random() < 0.2:
        return re.sub(rf"(?<=[\[,]){re.escape(chosen[1])}(?=[,\]])", odd, text)
    return text[: chosen.start()] + odd + text[chosen.end() :]
