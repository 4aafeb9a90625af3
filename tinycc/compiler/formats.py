"""How weights lie in flash: a level type for each dimension, as in TACO.

Weights are seen as a matrix, with a row for each output channel, cut into blocks. Every format is lossless.
"""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    DENSE = "dense"
    """Every block is stored."""

    COMPRESSED = "compressed"
    """Blocks that are all zero are left out. The others say how far they lie from the one before."""

    BITMAP = "bitmap"
    """Blocks that are all zero are left out. A bit for each says whether it is stored."""


@dataclass(frozen=True)
class Format:
    levels: tuple[Level, Level] = (Level.DENSE, Level.DENSE)
    block: tuple[int, int] = (1, 1)

    index_bits: int = 0
    """Of a distance in a compressed level."""

    value_bits: int = 0
    """Of a value that is stored in fewer bits than its type has: a signed integer, or a position in the codebook."""

    codebook: int = 0
    """The number of distinct values, if they are listed once and stored as positions."""

    def __str__(self) -> str:
        level = self.levels[1]
        layout = {Level.DENSE: "", Level.BITMAP: "bitmap", Level.COMPRESSED: f"sparse, {self.index_bits}-bit deltas"}
        blocks = f"{self.block[0]}x{self.block[1]} blocks" if self.block != (1, 1) else ""
        values = f"{self.value_bits}-bit {'codebook' if self.codebook else 'values'}" if self.value_bits else ""
        return ", ".join(filter(None, (layout[level], blocks, values))) or "dense"
