"""Damaged golden files: their bytes, and their JSON with a checksum to match."""

import json
from functools import cache
from pathlib import Path

import tinycc
from tests.mutation.damage import damaged_bytes, damaged_json
from tinycc.validation.golden.file import checksum

RECORDED = Path(__file__).parents[1] / "validation" / "version1"


@cache
def _compiled(kind):
    return tinycc.compile(RECORDED / f"{kind}.tir")


def attempt(folder, target, random):
    kind = random.choice(["int8", "float32"])
    original = (RECORDED / f"{kind}.golden").read_bytes()
    if random.random() < 0.3:
        content = damaged_bytes(original, random)
    else:
        document = damaged_json(json.loads(original), random)
        content = json.dumps(document | {"checksum": checksum(document)}).encode()
    (folder / "model.golden").write_bytes(content)
    str(_compiled(kind).golden_check(folder / "model.golden", max_ram_growth=0))
