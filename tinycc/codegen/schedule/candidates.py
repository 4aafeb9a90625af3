"""Gathers the kernels that can compute a node on a target."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from tinycc.codegen.plain import plain_kernels
from tinycc.codegen.schedule.costs import SLIDE_OPERATIONS, footprint
from tinycc.codegen.schedule.layers import Candidates
from tinycc.codegen.schedule.loops import loop_driver
from tinycc.codegen.schedule.program import Loop, Program
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, State, Value
from tinycc.compiler.operators import Banding, Conv, Dense, Elementwise, MatMul, Pool, Reduce, Reshape, Scan, Softmax
from tinycc.compiler.operators.base import row_count
from tinycc.errors import ModelError, TinyccError
from tinycc.kernel.build import function, stage
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer
from tinycc.kernel.types import UINT8
from tinycc.targets.target import InstructionSet

BodyCompiler = Callable[[Graph, int], Program]
"""Of a loop's body, and its number of steps."""
ARITHMETIC = Conv | Dense | Elementwise | MatMul | Pool | Reduce | Softmax
PUSHED = Buffer("pushed", UINT8.pointer(), alignment=1)
"""The row that the firmware gives."""


def candidates(node: Node, isa: InstructionSet, compile_body: BodyCompiler) -> Candidates:
    if not node.inputs:
        return _pushed_rows(node.output, isa)
    if isinstance(node.op, Conv | Dense):
        _refuse_diverged(node)
    if isinstance(node.op, Conv | Pool) and node.output.type.shape[0] > 1:
        return _loop(node, _over_batch(node), isa, compile_body)
    if isinstance(node.op, Reshape):
        return _moved(node.output.type.nbytes, isa)
    if isinstance(node.op, Scan):
        return _loop(node, node.op, isa, compile_body)
    return own_kernels(node, isa)


def own_kernels(node: Node, isa: InstructionSet) -> Candidates:
    """Of a node that needs no loop around its kernel."""
    plain = [_generated_once(_in_units(kernel, _operation_cost(node, isa))) for kernel in plain_kernels(node)]
    return Candidates(node.op.banding(node.signature), plain, list(map(_generated_once, isa.kernels(node))))


def _refuse_diverged(node: Node) -> None:
    """Kernels skip padding and zeros, whose products with such numbers are not zero. An infinite bias is a mask."""
    _, weights, bias = node.inputs
    if not np.isfinite(weights.array).all() or np.isnan(bias.array).any():
        raise ModelError(f"layer {node.name!r} has weights that are infinite or NaN; train the model again")


def _operation_cost(node: Node, isa: InstructionSet) -> float:
    has_floats = any(value.type.dtype.is_float for value in (*node.inputs, *node.outputs))
    if isa.software_float_cost and has_floats and isinstance(node.op, ARITHMETIC):
        return isa.software_float_cost
    return isa.plain_cost


def _in_units(kernel: Kernel, factor: float) -> Kernel:
    return replace(kernel, cost=lambda rows: kernel.cost(rows) * factor)


def _generated_once(kernel: Kernel) -> Kernel:
    """Fitting a flash budget generates several programs, which share most of their kernels."""
    return replace(kernel, generate=cache(kernel.generate))


def _pushed_rows(image: Value, isa: InstructionSet) -> Candidates:
    rows = row_count(image.type.shape)
    if rows == 1:
        raise TinyccError(f"the input is one row, {image.type}, so it cannot be streamed; leave out --stream-input")
    row_bytes = image.type.nbytes // rows
    y = Buffer("y", UINT8.pointer(writable=True))
    code = function("take_row", "Copies the row that the firmware pushed.", stage(y, PUSHED, row_bytes))
    kernel = Kernel("pushed by the firmware", lambda: code, lambda count: count * row_bytes * isa.copy_cost)
    return Candidates(Banding(rows, ()), [kernel])


def _moved(size: int, isa: InstructionSet) -> Candidates:
    x, y = Buffer("x0", UINT8.pointer()), Buffer("y", UINT8.pointer(writable=True))
    code = function("move", "Moves a tensor to a place that may overlap it.", stage(y, x, size))
    return Candidates(Banding(1, (None,)), [Kernel("moved", lambda: code, lambda rows: size * isa.copy_cost)])


def _over_batch(node: Node) -> Scan:
    """Window kernels take one image, so a batch is a loop."""
    builder, (x, *constants), y = Builder(), node.inputs, node.output
    image = builder.input(x.name, x.type.with_shape((1, *x.type.shape[1:])))
    result = builder.apply(node.op, image, *constants, dtype=y.type.dtype, quant=y.type.quant, name=y.name)
    return Scan(builder.finish(result), length=x.type.shape[0], carried=0, sequences=1)


def _loop(node: Node, op: Scan, isa: InstructionSet, compile_body: BodyCompiler) -> Candidates:
    """The body is a program of its own, whose arena is the loop's scratch and whose states are the carried values."""
    given, made = op.body.inputs, op.body.outputs
    states = [
        State(x, np.zeros(x.type.shape, x.type.dtype.numpy), y) for x, y in zip(given, made[: op.carried], strict=False)
    ]
    body = compile_body(Graph(given[op.carried :], op.body.nodes, made[op.carried :], states), op.length)
    copied = [*body.network.inputs, *body.network.outputs]
    cost = op.length * (body.cost + sum(x.nbytes * isa.copy_cost + SLIDE_OPERATIONS * isa.plain_cost for x in copied))
    driver = cache(lambda: loop_driver(node, op, body))
    title, scratch = f"loop of {op.length} steps", body.arena_bytes
    kernel = Kernel(title, driver, lambda rows: cost, scratch_bytes=scratch, passes=lambda rows: op.length)
    code, weights = footprint((x.layer, x.kernel) for x in body.stages)
    return Loop(
        Banding(1, (None,) * len(node.inputs)), [kernel], inner_code_bytes=code, inner_weight_bytes=weights, body=body
    )
