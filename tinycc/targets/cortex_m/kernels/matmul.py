"""The product of two computed float32 tensors."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.guards import FPU_GUARD
from tinycc.targets.drivers.matrices import FLOAT_BYTES, PARAMETERS, MatrixStrip

TILES = ((4, 4), (5, 4), (3, 7))
"""Rows by columns: with their factors they fit the FPU's 32 registers."""


def matmul_kernels(node: Node, core: Core) -> Iterator[Kernel]:
    for strip in dict.fromkeys(MatrixStrip.of(node, *tile) for tile in TILES):
        if strip:
            driver = strip.driver(node, partial(_routine, core))
            encoding = f"VFMA, {strip.rows} rows by {strip.columns} columns"
            yield Kernel.of(driver, node, core.prices, encoding, guard=FPU_GUARD)


@lru_cache
def _routine(core: Core, strip: MatrixStrip) -> Assembly:
    asm = Assembler(core, PARAMETERS)
    asm.constant("zero", 0)
    for columns in strip.tiles(asm):
        sums = np.arange(strip.rows * columns).reshape(-1, columns)
        lefts, rights = np.split(sums.size + np.arange(strip.rows + columns), [strip.rows])
        asm(*(f"vmov s{total}, zero" for total in sums.flat))
        for _ in strip.steps(asm):
            for row, left in enumerate(lefts):
                asm.load("vldr", f"s{left}", "a", FLOAT_BYTES * row * strip.depth)
            for column, right in enumerate(rights):
                asm.load("vldr", f"s{right}", "b", FLOAT_BYTES * column)
            asm(*(f"vfma.f32 s{x}, s{lefts[row]}, s{rights[column]}" for (row, column), x in np.ndenumerate(sums)))
        for (row, column), total in np.ndenumerate(sums):
            asm.store("vstr", f"s{total}", "y", FLOAT_BYTES * (row * strip.width + column))
    return asm.finish("multiply_matrices", strip.summary)
