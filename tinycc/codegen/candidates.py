"""Gathers the kernels that can compute a node on a target."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from tinycc.codegen.kernels import plain_kernels
from tinycc.codegen.layers import Candidates
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Banding, Conv, Pool, Scan
from tinycc.compiler.operators.base import row_count
from tinycc.errors import TinyccError
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.target import InstructionSet

if TYPE_CHECKING:
    from tinycc.codegen.program import Program

COPY_CALL_OPERATIONS = 20


def candidates(node: Node, isa: InstructionSet, compile_body: Callable[[Graph], "Program"]) -> Candidates:
    if not node.inputs:
        return _pushed_rows(node.output, isa)
    if isinstance(node.op, Conv | Pool) and node.output.type.shape[0] > 1:
        return _loop(_over_batch(node), len(node.inputs), isa, compile_body)
    if isinstance(node.op, Scan):
        return _loop(node.op, len(node.inputs), isa, compile_body)
    plain = [_in_units(kernel, isa.plain_cost) for kernel in plain_kernels(node)]
    return Candidates(node.op.banding(node.signature), plain, list(isa.kernels(node)))


def _in_units(kernel: Kernel, factor: float) -> Kernel:
    return replace(kernel, cost=lambda rows: kernel.cost(rows) * factor)


def _pushed_rows(image: Value, isa: InstructionSet) -> Candidates:
    rows = row_count(image.type.shape)
    if rows == 1:
        raise TinyccError(f"the input is one row, {image.type}, so it cannot be streamed; leave out --stream-input")
    row_bytes = image.type.nbytes // rows
    code = Code(f"tinycc_move(y, pushed, {row_bytes});", headers=("tinycc_memory.h",))
    kernel = Kernel("pushed by the firmware", lambda: code, lambda count: count * row_bytes * isa.copy_cost)
    return Candidates(Banding(rows, ()), [kernel])


def _over_batch(node: Node) -> Scan:
    """Window kernels take one image, so a batch is a loop."""
    builder, (x, *constants), y = Builder(), node.inputs, node.output
    image = builder.input(x.name, x.type.with_shape((1, *x.type.shape[1:])))
    result = builder.apply(node.op, image, *constants, dtype=y.type.dtype, quant=y.type.quant, name=y.name)
    return Scan(builder.finish(result), length=x.type.shape[0], carried=0, sequences=1)


def _loop(op: Scan, operands: int, isa: InstructionSet, compile_body: Callable[[Graph], "Program"]) -> Candidates:
    """The body is a program of its own, whose arena is the loop's scratch. Carried values wait in the results."""
    body = compile_body(op.body)
    index = f"({op.length - 1} - step)" if op.reverse else "step"
    start, feed, collect = [], [], []
    for number, (tensor, value) in enumerate(zip(body.network.inputs, op.body.inputs, strict=True)):
        source = f"x{number} + {index} * {value.type.size}" if op.is_sequence(number) else f"x{number}"
        if number < op.carried:
            start.append(f"tinycc_move({result_name(number)}, {source}, {value.type.nbytes});")
            source = result_name(number)
        feed.append(f"    tinycc_move(inner + {body.place(tensor).offset}, {source}, {value.type.nbytes});")
    for number, (tensor, value) in enumerate(zip(body.network.outputs, op.body.outputs, strict=True)):
        target = result_name(number) + ("" if number < op.carried else f" + {index} * {value.type.size}")
        collect.append(f"    tinycc_move({target}, inner + {body.place(tensor).offset}, {value.type.nbytes});")
    loop = [f"for (int step = 0; step < {op.length}; step++) {{", *feed, "    $body(inner, arena);", *collect, "}"]
    code = Code("\n".join(["uint8_t *inner = (uint8_t *)scratch;", *start, *loop]), headers=("tinycc_memory.h",))
    ports = [*op.body.inputs, *op.body.outputs]
    copies = sum(value.type.nbytes * isa.copy_cost + COPY_CALL_OPERATIONS * isa.plain_cost for value in ports)
    cost = op.length * (body.cost + copies)
    kernel = Kernel(f"loop of {op.length} steps", lambda: code, lambda rows: cost, scratch_bytes=body.arena_bytes)
    return Candidates(Banding(1, (None,) * operands), [kernel], body=body)


def result_name(number: int) -> str:
    return f"y{number or ''}"
