"""The encoder and the simulator share a table, and would hide each other's errors. So GNU as checks it."""

from pathlib import Path

from tinycc.targets.esp32s3.table import MNEMONICS, encode

PINNED = [x.replace(",", "").split() for x in Path(__file__).with_name("gnu_as.txt").read_text().splitlines()[1:]]


def test_the_bytes_are_those_of_gnu_as():
    for expected, mnemonic, *texts in PINNED:
        operands = [text if text[0] in "aq" else int(text) for text in texts]
        assert encode(mnemonic, operands).hex() == expected, (mnemonic, texts)


def test_every_instruction_is_pinned():
    assert {mnemonic for _, mnemonic, *_ in PINNED} == MNEMONICS
