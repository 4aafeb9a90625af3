"""The product of two computed float32 tensors."""

from collections.abc import Iterator
from functools import lru_cache

from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.matrices import FLOAT_BYTES, PARAMETERS, MatrixStrip
from tinycc.targets.tiling import even_unroll
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, kernel

TILES = ((3, 3), (2, 4))
"""Rows by columns: with their factors they fit the FPU's 16 registers."""
MOST_COPIES = 4


def matmul_kernels(node: Node) -> Iterator[Kernel]:
    for strip in dict.fromkeys(MatrixStrip.of(node, *tile) for tile in TILES):
        if strip:
            yield kernel(strip.driver(node, _routine), node, f"MADD.S, {strip.rows} rows by {strip.columns} columns")


@lru_cache(REMEMBERED_ROUTINES)
def _routine(strip: MatrixStrip) -> Assembly:
    asm = builder(PARAMETERS)
    for columns in strip.tiles(asm):
        sums = {(row, column): f"f_sum{row}_{column}" for row in range(strip.rows) for column in range(columns)}
        asm(*(f"wfr {total}, =0" for total in sums.values()))
        for _ in strip.steps(asm, even_unroll(strip.depth, MOST_COPIES)):
            for row in range(strip.rows):
                asm.load("lsi", f"f_left{row}", "a", FLOAT_BYTES * row * strip.depth)
            for column in range(columns):
                asm.load("lsi", f"f_right{column}", "b", FLOAT_BYTES * column)
            asm(*(f"madd.s {total}, f_left{row}, f_right{column}" for (row, column), total in sums.items()))
        for (row, column), total in sums.items():
            asm.store("ssi", total, "y", FLOAT_BYTES * (row * strip.width + column))
    return asm.finish("multiply_matrices", strip.summary)
