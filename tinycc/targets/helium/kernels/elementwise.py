"""Elementwise arithmetic, four elements a vector, and tables, sixteen."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.kernel.band import ROWS, operand, result
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.targets.broadcasting import Runs
from tinycc.targets.helium.assembler import PRICES, VECTOR_BYTES, Assembler, load_of, masked, store_of
from tinycc.targets.helium.guards import FLOAT_HELIUM_GUARD
from tinycc.targets.helium.kernels.recipes import recipe_for
from tinycc.targets.helium.requantizer import LANES
from tinycc.targets.tiling import cut

UNROLL = 4


def lookup_kernels(node: Node) -> Iterator[Kernel]:
    if node.output.type.dtype.itemsize > 1:
        return
    length = node.output.type.size // node.op.banding(node.signature).rows
    asm, is_aligned = _assembler(), length % 4 == 0

    def vector(lanes: int) -> None:
        load, store = load_of(VECTOR_BYTES, 1, is_aligned), store_of(VECTOR_BYTES, 1, is_aligned)
        if lanes < VECTOR_BYTES:
            load, store = masked("vldrb.u8"), masked("vstrb.8")
        asm.stream(load, "q_indices", "a", lanes)
        asm("vldrb.u8 q_y, [b, q_indices]")
        asm.stream(store, "q_y", "y", lanes)

    yield _kernel(node, asm, "lookup", Runs(length, 1, (False,)), VECTOR_BYTES, vector)


def elementwise_kernels(node: Node, op: Elementwise) -> Iterator[Kernel]:
    runs, types = Runs.of(node), [value.type for value in node.inputs]
    asm, prepare = _assembler(), recipe_for(node, op)
    if not (runs and runs.length >= LANES and prepare and (prepared := prepare(asm, node, op))):
        return
    requantizer, texts = prepared
    requantizer.prepare(asm)

    def vector(lanes: int) -> None:
        for pointer, type in zip("ab", types, strict=False):
            load = load_of(LANES, type.dtype.itemsize)
            asm.stream(load if lanes == LANES else masked(load), f"q_{pointer}", pointer, lanes * type.dtype.itemsize)
        asm(*texts)
        requantizer.vector(asm, lanes)

    kernel = _kernel(node, asm, op.function, runs, LANES, vector)
    yield replace(kernel, guard=FLOAT_HELIUM_GUARD) if types[0].dtype.is_float else kernel


def _assembler() -> Assembler:
    return Assembler("const void *a, const void *b, void *y, int runs")


def _kernel(node: Node, asm: Assembler, name: str, runs: Runs, width: int, vector: Callable[[int], None]) -> Kernel:
    """`vector(lanes)` computes so many elements, at most `width`, and moves the pointers past them."""
    sizes = [value.type.dtype.itemsize for value in (*node.inputs[: len(runs.repeats)], node.output)]
    if runs.length % width:
        asm.keep_lanes(runs.length % width, width)
    for _ in asm.count_down("runs", spill=True):
        for vectors, lanes in cut(runs.length, width):
            for _ in asm.repeat(vectors, UNROLL):
                vector(lanes)
        for pointer, size in compress(zip("ab", sizes, strict=False), runs.repeats):
            asm.advance(pointer, -runs.length * size)
    routine = asm.finish(name, f"Runs of {runs.length} elements.")
    operands = operand(node), operand(node, len(node.inputs) - 1)
    driver = function(name, "Row by row.", call(routine, *operands, result(node), ROWS * runs.per_row))
    return Kernel.of(driver, node, PRICES, f"Helium {name}", in_place=len(set(sizes)) == 1)
