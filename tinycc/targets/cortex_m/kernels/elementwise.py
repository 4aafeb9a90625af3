"""Quantizing, quantized add, subtract and multiply, table lookups, and the int16 gates of recurrent layers."""

from collections.abc import Iterator
from itertools import compress

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Signature
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.targets.broadcasting import Runs
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.kernels import recipes
from tinycc.targets.cortex_m.saturation import Saturation

SHORTEST_RUN = 4


def lookup_kernels(node: Node, core: Core) -> Iterator[Kernel]:
    asm, output, rows = _assembler(core), node.output.type, node.op.banding(node.signature).rows
    if recipe := recipes.lookup_recipe(asm, output.dtype.itemsize):
        yield _kernel(node, asm, recipe, Runs(output.size // rows, 1, (False,)))


def elementwise_kernels(node: Node, op: Elementwise, core: Core) -> Iterator[Kernel]:
    output, types = node.output.type, [value.type for value in (*node.inputs, node.output)]
    quantizes = op.function == "convert" and (types[0].dtype, output.dtype) == (DType.FLOAT32, DType.INT8)
    integers = [output] if quantizes else types
    is_whole_product = _is_whole_product(op, node.signature)
    if not (is_whole_product or all(type.quant and type.dtype in recipes.LOADS for type in integers)):
        return
    if not (runs := Runs.of(node)) or runs.length < SHORTEST_RUN:
        return
    asm = _assembler(core)
    if is_whole_product:
        if runs.length % 2 == 0:
            yield _kernel(node, asm, recipes.whole_product_recipe(asm), runs)
        return
    saturation = Saturation(output.dtype, *stored_bounds(op.clamp, output))
    if quantizes:
        with_fpu = _assembler(core)
        if recipe := recipes.fpu_quantize_recipe(with_fpu, node.signature, saturation):
            yield _kernel(node, with_fpu, recipe, runs)
        recipe = recipes.quantize_recipe(asm, node.signature, saturation)
    elif op.function == "mul":
        recipe = recipes.product_recipe(asm, node.signature, saturation)
    elif op.function in ("logistic", "tanh"):
        recipe = recipes.gate_recipe(asm, op, node.signature, saturation)
    else:
        recipe = recipes.sum_recipe(asm, node, op, saturation, runs.length)
    if recipe:
        yield _kernel(node, asm, recipe, runs)


def _is_whole_product(op: Elementwise, signature: Signature) -> bool:
    """Whether it multiplies int16 by int16 and keeps every bit, as an SVDF layer does."""
    types = (*signature.inputs, signature.output)
    if op != Elementwise("mul") or [type.dtype for type in types] != [DType.INT16, DType.INT16, DType.INT32]:
        return False
    return all(type.quant and (type.scale, type.zero_point) == (1, 0) for type in types)


def _assembler(core: Core) -> Assembler:
    return Assembler(core, "const void *a, const void *b, void *y, int runs")


def _kernel(node: Node, asm: Assembler, recipe: recipes.Recipe, runs: Runs) -> Kernel:
    """Only the operands that `runs` knows of are walked along with the result."""
    values, period = [*zip("ab", node.inputs[: len(runs.repeats)], strict=False), ("y", node.output)], runs.length
    sizes = {pointer: value.type.dtype.itemsize for pointer, value in values}
    trips, rest = divmod(period, recipe.longest) if period >= 2 * recipe.longest else (0, period)
    for _ in asm.count_down("runs", spill=bool(trips)):
        for times, count in ((trips, recipe.longest), (bool(rest), rest)):
            for _ in asm.repeat(times):
                recipe.batch(count)
                for pointer, size in sizes.items():
                    asm.advance(pointer, count * size)
        for pointer in compress("ab", runs.repeats):
            asm.advance(pointer, -period * sizes[pointer])
    name = recipe.name.replace(" ", "_")
    routine = asm.finish(name, f"Runs of {period} elements.")
    second = band.operand(node, len(node.inputs) - 1) if recipe.table is None else band.constant("table", recipe.table)
    body = call(routine, band.operand(node), second, band.result(node), ROWS * runs.per_row)
    driver = function(name, "Goes through the band's elements in order.", body)
    return Kernel.of(
        driver, node, asm.core.prices, recipe.name, in_place=len(set(sizes.values())) == 1, guard=recipe.guard
    )
